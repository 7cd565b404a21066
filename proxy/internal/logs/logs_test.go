package logs

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-lb/drover/config"
)

func TestAFloodIsCountedAndNotWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		l := New(&out, config.Log{})
		for range 1000 {
			l.Throttled(slog.LevelInfo, "flood")
		}
		l.Throttled(slog.LevelInfo, "other")
		time.Sleep(throttleWindow)
		l.Throttled(slog.LevelInfo, "flood")
		got := out.String()
		if strings.Count(got, "flood") != throttleBurst+1 || !strings.Contains(got, "other") || !strings.HasSuffix(got, "not_logged=995\n") {
			t.Error(got)
		}
	})
}

func TestLoggersFollowAReload(t *testing.T) {
	var out strings.Builder
	l := New(&out, config.Log{})
	part := l.With("pool", "a")
	l.Configure(config.Log{JSON: true, Level: slog.LevelError})
	part.Warn("hidden")
	part.Error("shown")
	l.Access(&Entry{Kind: "request", Host: "a\nb"})
	got := out.String()
	if strings.Contains(got, "hidden") || !strings.Contains(got, `"msg":"shown","pool":"a"`) || !strings.Contains(got, `"host":"a\nb"`) {
		t.Error(got)
	}
}

func TestAPanicIsLoggedAndCleanedUp(t *testing.T) {
	var out strings.Builder
	cleaned := false
	func() {
		defer New(&out, config.Log{}).Recover(func() { cleaned = true })
		panic("boom")
	}()
	if !cleaned || !strings.Contains(out.String(), "panic=boom") {
		t.Errorf("cleaned: %v, log: %s", cleaned, out.String())
	}
}

func TestSecretsAreRedacted(t *testing.T) {
	for _, target := range []string{"/v3/import/secret_c.yaml", "//v3//import/secret", "/v3/%69mport/secret", "/a?token=secret"} {
		if got := Redact(target); strings.Contains(got, "secret") || !strings.HasPrefix(got, "/") {
			t.Errorf("%s is logged as %s", target, got)
		}
	}
}

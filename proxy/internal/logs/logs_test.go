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

// A gate is a log that takes nothing until it is opened.
type gate struct {
	open chan struct{}
	strings.Builder
}

func (g *gate) Write(p []byte) (int, error) {
	<-g.open
	return g.Builder.Write(p)
}

func TestALogThatIsNotReadStopsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, start := &gate{open: make(chan struct{})}, time.Now()
		l := New(out, config.Log{})
		for i := range 100 {
			l.Info("line", "number", i, "text", strings.Repeat("x", maxQueue/50))
		}
		if waited := time.Since(start); waited != stallAfter {
			t.Errorf("the lines took %v", waited)
		}
		close(out.open)
		synctest.Wait()
		if got := out.String(); strings.Count(got, "msg=line") != 50 || !strings.HasSuffix(got, "dropped\" lines=50\n") {
			t.Errorf("%d lines, and at the end %q", strings.Count(got, "\n"), got[len(got)-80:])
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

package monitoring

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestAccessLogIsAsTheManualSays(t *testing.T) {
	s := newSite(t, "log: {access: true, format: json, level: error}", "a")
	s.get("rancher.example.com", "/page?key=hidden", 200)
	s.get("rancher.example.com", "/v3/import/hidden_c-1.yaml", 200)
	_ = s.websocket().CloseNow()
	s.Until("three lines", func() bool { return strings.Count(s.Log(), `"msg":"access"`) == 3 && strings.HasSuffix(s.Log(), "\n") })
	if log := s.Log(); strings.Contains(log, "hidden") || !strings.Contains(log, `"path":"/page"`) || !strings.Contains(log, `"kind":"websocket"`) {
		t.Errorf("want both kinds, with paths and no secret:\n%s", log)
	}

	_, manual := deployed(t, "../docs/monitoring.md")
	_, section, _ := strings.Cut(manual, "## The access log")
	for line := range strings.Lines(s.Log()) {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &fields); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		for name := range fields {
			if name != "time" && name != "level" && name != "msg" && !strings.Contains(section, "`"+name+"`") {
				t.Errorf("the manual lacks the field %s", name)
			}
		}
	}
}

package pool

import (
	"context"
	"log/slog"
	"time"
)

// A pool logs at most journalLines of each level about its nodes in each journalPeriod.
const (
	journalLines  = 50
	journalPeriod = 10 * time.Second

	levelNews    = slog.LevelInfo
	levelTrouble = slog.LevelWarn
)

// A journal logs what happens to the nodes of a pool, without a flood when it happens to hundreds.
type journal struct {
	log     *slog.Logger
	since   time.Time
	lines   map[slog.Level]int
	omitted int
}

func (j *journal) node(n *node, level slog.Level, msg string, args ...any) {
	if j.lines == nil {
		j.since, j.lines = time.Now(), map[slog.Level]int{}
	}
	if j.lines[level]++; j.lines[level] > journalLines {
		j.omitted++
		return
	}
	who := []any{"node", n.address}
	if n.Name != "" {
		who = append(who, "name", n.Name)
	}
	j.log.Log(context.Background(), level, msg, append(who, args...)...)
}

func (j *journal) flush(now time.Time) {
	if now.Sub(j.since) < journalPeriod {
		return
	}
	if j.omitted > 0 {
		j.log.Warn("more changes of nodes were not logged: see drover status", "count", j.omitted)
	}
	j.lines, j.omitted = nil, 0
}

// Package logs is what drover writes about itself and its traffic.
package logs

import (
	"context"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/drover-lb/drover/config"
)

// Logs is a logger whose settings follow reloads.
type Logs struct {
	*slog.Logger

	level    slog.LevelVar
	json     atomic.Bool
	access   atomic.Bool
	throttle throttle
}

// New returns Logs that write to w.
func New(w io.Writer, c config.Log) *Logs {
	l := new(Logs)
	w = &writer{out: w, dropped: func(lines int) {
		l.Error("the log was not being read, and lines were dropped", slog.Int("lines", lines))
	}}
	options := &slog.HandlerOptions{Level: &l.level}
	l.Logger = slog.New(&either{&l.json, slog.NewTextHandler(w, options), slog.NewJSONHandler(w, options)})
	l.Configure(c)
	return l
}

// Configure changes the settings of l, and of every logger made from it.
func (l *Logs) Configure(c config.Log) {
	l.level.Set(c.Level)
	l.json.Store(c.JSON)
	l.access.Store(c.Access)
}

// either is the handler of whichever format is in force.
type either struct {
	useJSON    *atomic.Bool
	text, json slog.Handler
}

func (e *either) Enabled(ctx context.Context, level slog.Level) bool {
	return e.text.Enabled(ctx, level)
}

func (e *either) Handle(ctx context.Context, r slog.Record) error {
	if e.useJSON.Load() {
		return e.json.Handle(ctx, r)
	}
	return e.text.Handle(ctx, r)
}

func (e *either) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &either{e.useJSON, e.text.WithAttrs(attrs), e.json.WithAttrs(attrs)}
}

func (e *either) WithGroup(name string) slog.Handler {
	return &either{e.useJSON, e.text.WithGroup(name), e.json.WithGroup(name)}
}

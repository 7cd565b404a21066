package certs

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/tls/internal/order"
	"github.com/drover-lb/drover/tls/internal/store"
)

const (
	sharedWait = 3 * time.Second // how long Configure waits for shared storage, in all
	maxOrders  = 4               // at one time
)

// A use is one host with one source.
type use struct {
	host string
	mode config.TLSMode
	pair paths
}

func useOf(host string, t config.TLS) use { return use{host, t.Mode, paths{t.Cert, t.Key}} }

// A table is the sources of one configuration. It never changes; the next takes over those that stay.
type table struct {
	uses    []use
	sources map[use]source
	hosts   map[string]source

	office    *office
	files     map[paths]*filePair
	ordered   map[string]*ordered
	authority *authority         // nil if no host uses it
	stop      context.CancelFunc // ends the goroutines for files and authority
}

// An office is the CA and the storage of a configuration. It stays while their settings do.
type office struct {
	ca     order.CA
	store  *store.Store
	orders chan struct{} // one element for each in progress
	users  sync.WaitGroup
}

// build does all that can fail, and starts nothing.
func (m *Manager) build(cfg *config.Config, old *table) (*table, error) {
	t := &table{
		sources: map[use]source{}, hosts: map[string]source{},
		files: map[paths]*filePair{}, ordered: map[string]*ordered{},
		office: old.office,
	}
	ca := order.CA{ACME: cfg.ACME, Outbound: cfg.Outbound}
	for _, l := range cfg.Listeners {
		if l.Name == config.HTTPListener {
			ca.HTTPAddress = l.Address
		} else if l.Protocol == config.ProtocolTLS && (ca.TLSAddress == "" || l.Name == config.HTTPSListener) {
			ca.TLSAddress = l.Address
		}
	}
	if old.office == nil || !reflect.DeepEqual(ca, old.office.ca) {
		st, err := store.Open(m.stateDir, cfg.ACME.Storage, cfg.Outbound.CA)
		if err != nil {
			return nil, err
		}
		t.office = &office{ca: ca, store: st, orders: make(chan struct{}, maxOrders)}
	}
	if err := m.fill(t, old, cfg.Routes); err != nil {
		if t.office != old.office {
			t.office.store.Close()
		}
		return nil, err
	}
	return t, nil
}

func (m *Manager) fill(t, old *table, routes []config.Route) error {
	ctx, cancel := context.WithTimeout(m.ctx, sharedWait)
	defer cancel()
	for _, route := range routes {
		hosts := route.Hosts
		if len(hosts) == 0 {
			hosts = []string{""}
		}
		for _, host := range hosts {
			u := useOf(host, route.TLS)
			if u.mode == config.TLSOff || u.mode == "" || t.sources[u] != nil {
				continue
			}
			s, err := m.source(ctx, t, old, u)
			if err != nil {
				return err
			}
			t.uses, t.sources[u], t.hosts[host] = append(t.uses, u), s, s
		}
	}
	if len(t.ordered) > 0 {
		return t.office.ca.Check()
	}
	return nil
}

// source finds or makes what serves u.
func (m *Manager) source(ctx context.Context, t, old *table, u use) (_ source, err error) {
	switch u.mode {
	case config.TLSFiles:
		if t.files[u.pair] == nil {
			t.files[u.pair], err = openFilePair(u.pair, old.files[u.pair], m.log)
		}
		return t.files[u.pair], err

	case config.TLSInternal:
		if t.authority == nil {
			if t.authority = old.authority; t.authority == nil {
				t.authority = newAuthority(m.log)
			}
			// One that serves already learns of other storage from its goroutine, after the swap.
			if t.authority.term.Load() == nil {
				// With a root it can serve, and any fault is for the status.
				err := t.authority.refresh(ctx, t.office.store, time.Now())
				if err != nil && t.authority.term.Load() == nil && !errors.Is(err, store.ErrShared) {
					return nil, err
				}
			}
		}
		if s := old.sources[u]; s != nil {
			return s, nil
		}
		return &signed{authority: t.authority, host: u.host}, nil

	case config.TLSACME:
		if openEnded(u.host) {
			return nil, fmt.Errorf("no ACME certificate can cover the host %q\n  fix: list its names, or use \"tls: internal\" or certificate files", u.host)
		}
		o := old.ordered[u.host]
		if o == nil || t.office != old.office {
			o = openOrdered(ctx, u.host, t.office, o, m.log)
			o.standIn(old.hosts[u.host])
		}
		t.ordered[u.host] = o
		return o, nil
	}
	return nil, fmt.Errorf("%q is no source of certificates", u.mode)
}

// start runs the goroutines that t needs, and ends those that only old did.
func (m *Manager) start(t, old *table) {
	for name, o := range old.ordered {
		if t.ordered[name] != o {
			o.stop()
		}
	}
	if old.stop != nil {
		old.stop()
	}
	if old.office != nil && old.office != t.office {
		m.workers.Go(func() {
			old.office.users.Wait() // they have locks to free
			old.office.store.Close()
		})
	}
	run := func(work func()) {
		t.office.users.Add(1)
		m.workers.Go(func() {
			defer t.office.users.Done()
			work()
		})
	}
	for name, o := range t.ordered {
		if old.ordered[name] == o {
			o.retryNow() // the reason for the reload may be that the cause was fixed
			continue
		}
		var ctx context.Context
		ctx, o.stop = context.WithCancel(m.ctx)
		run(func() { o.run(ctx) })
	}
	var ctx context.Context
	ctx, t.stop = context.WithCancel(m.ctx)
	if len(t.files) > 0 {
		run(func() { watchFiles(ctx, t.files) })
	}
	if t.authority != nil {
		run(func() { t.authority.run(ctx, t.office.store) })
	}
}

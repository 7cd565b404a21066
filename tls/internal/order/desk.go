package order

import (
	"context"
	"encoding/json"
	"io/fs"
	"strings"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"

	"github.com/drover-lb/drover/tls/internal/store"
)

// A desk is certmagic's storage for one order. An issuer stores two things: each challenge, which
// goes to the store for every instance to answer, and the account, whose key is there already.
type desk struct {
	store      *store.Store
	posted     store.Challenge // an order for one name has one at a time
	registered bool            // the CA has accepted the account
}

func isChallenge(key string) bool { return strings.Contains(key, "/challenge_tokens/") }

func (d *desk) Store(ctx context.Context, key string, value []byte) error {
	if !isChallenge(key) {
		d.registered = true
		return nil
	}
	var c acme.Challenge
	if err := json.Unmarshal(value, &c); err != nil {
		return err
	}
	d.posted = store.Challenge{Type: c.Type, Name: c.Identifier.Value, Token: c.Token, KeyAuth: c.KeyAuthorization}
	return d.store.Post(ctx, d.posted)
}

func (d *desk) Delete(ctx context.Context, key string) error {
	if isChallenge(key) {
		d.store.Withdraw(ctx, d.posted)
	}
	return nil
}

// The desk starts empty, and is never shared.

func (*desk) Load(context.Context, string) ([]byte, error)         { return nil, fs.ErrNotExist }
func (*desk) Exists(context.Context, string) bool                  { return false }
func (*desk) List(context.Context, string, bool) ([]string, error) { return nil, fs.ErrNotExist }
func (*desk) Lock(context.Context, string) error                   { return nil }
func (*desk) Unlock(context.Context, string) error                 { return nil }

func (*desk) Stat(context.Context, string) (certmagic.KeyInfo, error) {
	return certmagic.KeyInfo{}, fs.ErrNotExist
}

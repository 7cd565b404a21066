package order

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/drover-lb/drover/internal/textfile"
	"github.com/drover-lb/drover/tls/internal/store"
)

// account finds or registers the account. Only its key is stored, and the CA is asked for
// the rest each time (RFC 8555, section 7.3.1), so a CA that was set up afresh is no obstacle.
func (ca CA) account(ctx context.Context, client *acme.Client, st *store.Store) (acme.Account, error) {
	account := acme.Account{TermsOfServiceAgreed: true}
	owner := ca.ACME.Email
	if ca.ACME.EAB != nil {
		owner += " " + ca.ACME.EAB.KeyID
	}
	place := ca.folder() + "/account-" + digest(owner) + ".json"
	record, err := st.Settle(ctx, place, newAccountKey, func(value []byte) error {
		_, err := store.DecodeKey(value)
		return err
	})
	if err != nil {
		return account, err
	}
	if account.PrivateKey, err = store.DecodeKey(record); err != nil {
		return account, err
	}
	found, err := client.GetAccount(ctx, account)
	if problem, ok := errors.AsType[acme.Problem](err); !ok || problem.Type != acme.ProblemTypeAccountDoesNotExist {
		return found, err
	}
	if ca.ACME.Email != "" {
		account.Contact = []string{"mailto:" + ca.ACME.Email}
	}
	binding, err := ca.binding()
	if err == nil && binding != nil {
		err = account.SetExternalAccountBinding(ctx, client, *binding)
	}
	if err != nil {
		return account, err
	}
	if found, err = client.NewAccount(ctx, account); err == nil {
		return found, nil
	}
	// An order for another name may have registered the key meanwhile, and used up the binding.
	if found, again := client.GetAccount(ctx, account); again == nil {
		return found, nil
	}
	return account, unregistered{err}
}

func newAccountKey() ([]byte, error) {
	key, err := store.NewKey()
	if err != nil {
		return nil, err
	}
	return store.Encode(key, nil, time.Now())
}

// binding is nil without acme.eab. CAs hand out its key in either base64 alphabet, padded or not.
func (ca CA) binding() (*acme.EAB, error) {
	eab := ca.ACME.EAB
	if eab == nil {
		return nil, nil
	}
	key, err := textfile.Secret(eab.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("acme.eab.key_file: %w", err)
	}
	key = strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(key)
	if _, err := base64.RawURLEncoding.DecodeString(key); err != nil {
		return nil, fmt.Errorf("%s holds no key in base64\n  fix: put in it only the HMAC key that the CA gave with %q", eab.KeyFile, eab.KeyID)
	}
	return &acme.EAB{KeyID: eab.KeyID, MACKey: key}, nil
}

package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
)

// Settle returns the one Record of a key that is made once and never changes, calling create
// if there is none. The first to reach the shared store holds for all, even if the store loses
// it; a different one in the state folder is kept under another name. With ErrShared it returns
// the folder's or nil, and makes none, since the others may already have settled on theirs.
func (s *Store) Settle(ctx context.Context, key string, create func() ([]byte, error), check func([]byte) error) ([]byte, error) {
	mine, err := s.Local(key, check)
	if err != nil {
		return nil, err
	}
	if s.shared == nil {
		if mine != nil {
			return mine, nil
		}
		return s.local.create(key, create)
	}
	theirs, err := s.shared.load(ctx, key)
	if err == nil && theirs == nil {
		offer := mine
		if offer == nil {
			if offer, err = create(); err != nil {
				return nil, err
			}
		}
		theirs, err = s.shared.offer(ctx, key, offer)
	}
	if err != nil {
		return mine, err
	}
	if bytes.Equal(mine, theirs) {
		return mine, s.keepReceipt(ctx, key, mine)
	}
	if err := check(theirs); err != nil {
		return mine, fmt.Errorf("%w: %s: %w", ErrShared, prefix+key, err)
	}
	if mine != nil {
		// The store has lost mine, and a newcomer has made theirs. Age alone would not show that:
		// an instance that joins may bring an old one which nobody else has ever used.
		if s.hasReceipt(key, mine) && older(mine, theirs) {
			return mine, s.shared.save(ctx, key, mine)
		}
		sum := sha256.Sum256(mine)
		if err := s.local.save(ctx, fmt.Sprintf("%s.replaced-%x", key, sum[:4]), mine); err != nil {
			return mine, err
		}
	}
	return theirs, errors.Join(s.keepReceipt(ctx, key, theirs), s.local.save(ctx, key, theirs))
}

// Local returns the state folder's value of key, or nil, and writes nothing.
func (s *Store) Local(key string, check func([]byte) error) ([]byte, error) {
	value, err := s.local.load(context.Background(), key)
	if value == nil {
		return nil, err
	}
	if err := check(value); errors.Is(err, ErrVersion) {
		return nil, fmt.Errorf("%s: %w", s.local.path(key), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w\n  fix: restore it from a backup, or move it away to have a new one made", s.local.path(key), err)
	}
	return value, nil
}

// receipt is the key of an empty file, which says that this shared store has held value at key.
func (s *Store) receipt(key string, value []byte) string {
	sum := sha256.Sum256(append([]byte(s.shared.place+" "), value...))
	return fmt.Sprintf("%s.shared-%x", key, sum[:4])
}

func (s *Store) hasReceipt(key string, value []byte) bool {
	_, err := os.Stat(s.local.path(s.receipt(key, value)))
	return err == nil
}

func (s *Store) keepReceipt(ctx context.Context, key string, value []byte) error {
	if s.hasReceipt(key, value) {
		return nil
	}
	return s.local.save(ctx, s.receipt(key, value), nil)
}

// older compares two Records. The bytes break a tie, so that all instances choose alike.
func older(a, b []byte) bool {
	var x, y Record
	return decode(a, &x) == nil && decode(b, &y) == nil && cmp.Or(x.Created.Compare(y.Created), bytes.Compare(a, b)) < 0
}

// Package store keeps keys, certificates, locks and challenges: always in the state
// folder, and also in Valkey or Redis when several drovers share them.
//
// The folder is a full copy, not a cache. So an instance starts without the shared
// store, and a store that is new or has lost its data is filled from the folders.
package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"time"
)

var (
	// ErrShared marks a failure of the shared store. The state folder may still serve.
	ErrShared = errors.New("shared storage")
	// ErrBusy means that another process or goroutine has the lock.
	ErrBusy = errors.New("locked by another")
)

// A Store may be used by any goroutine. Its keys are relative paths with slashes.
type Store struct {
	local  folder
	shared *valkey // nil if there is none
}

// Open touches neither disk nor network. url is "" for the state folder alone,
// and caFile adds to the roots that a rediss:// server is verified with.
func Open(stateDir, url, caFile string) (*Store, error) {
	s := &Store{local: folder(filepath.Join(stateDir, "certs"))}
	if url == "" {
		return s, nil
	}
	var err error
	s.shared, err = newValkey(url, caFile)
	return s, err
}

// Alone is the same state folder without the shared store.
func (s *Store) Alone() *Store { return &Store{local: s.local} }

// Close ends the connections to the shared store.
func (s *Store) Close() {
	if s.shared != nil {
		_ = s.shared.pool.Close()
	}
}

// A shelf is a place for values. load gives nil for a key that it lacks.
type shelf interface {
	load(ctx context.Context, key string) ([]byte, error)
	save(ctx context.Context, key string, value []byte) error
}

// Newest returns the latest among have, which may be nil, and the stored values of key,
// and writes it wherever it is not yet. A value that dated rejects counts as missing.
// The result is good even beside an error, which says what could not be read or written.
func (s *Store) Newest(ctx context.Context, key string, have []byte, dated func([]byte) (time.Time, error)) ([]byte, error) {
	shelves := []shelf{s.local}
	if s.shared != nil {
		shelves = append(shelves, s.shared)
	}
	var errs []error
	held := map[shelf][]byte{} // of those that may be written
	for _, shelf := range shelves {
		value, err := shelf.load(ctx, key)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		held[shelf] = value
		if value == nil || bytes.Equal(value, have) {
			continue
		}
		date, err := dated(value)
		if errors.Is(err, ErrVersion) {
			delete(held, shelf)
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
		if err != nil {
			continue
		}
		// The bytes break a tie, so that all instances choose alike.
		if best, err := dated(have); err != nil || date.After(best) || date.Equal(best) && bytes.Compare(value, have) > 0 {
			have = value
		}
	}
	for _, shelf := range shelves {
		if value, ok := held[shelf]; ok && have != nil && !bytes.Equal(value, have) {
			errs = append(errs, shelf.save(ctx, key, have))
		}
	}
	return have, errors.Join(errs...)
}

// Settle returns the one value of a key that is made once and never changes, calling create
// if there is none. The first value to reach the shared store holds for all; a different one
// in the state folder is kept under another name. With ErrShared it returns the folder's
// value or nil, and makes none, since the others may already have settled on theirs.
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
		return mine, nil
	}
	if err := check(theirs); err != nil {
		return mine, fmt.Errorf("%w: %s: %w", ErrShared, prefix+key, err)
	}
	if mine != nil {
		sum := sha256.Sum256(mine)
		if err := s.local.save(ctx, fmt.Sprintf("%s.replaced-%x", key, sum[:4]), mine); err != nil {
			return mine, err
		}
	}
	return theirs, s.local.save(ctx, key, theirs)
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

// TryLock takes a lock against all who use this state folder or shared store, or fails
// with ErrBusy. A crash frees it: the folder's at once, the shared one within lease.
func (s *Store) TryLock(ctx context.Context, key string) (unlock func(), err error) {
	unlockLocal, err := s.local.lock(key, false)
	if err != nil || s.shared == nil {
		return unlockLocal, err
	}
	unlockShared, err := s.shared.lock(ctx, key)
	if err != nil {
		unlockLocal()
		return nil, err
	}
	return func() { unlockShared(); unlockLocal() }, nil
}

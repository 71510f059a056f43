package gcp

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"nodemoat/internal/enroll/attest"
)

const (
	// keysFresh is how long a key that Google has withdrawn may still be trusted.
	keysFresh = time.Hour
	// keysUsable takes its place while Google cannot be reached.
	keysUsable = 6 * time.Hour
	// fetchInterval holds however many unknown keys strangers name.
	fetchInterval = 30 * time.Second
)

type keySet struct {
	byID    map[string]*rsa.PublicKey
	fetched time.Time
}

func (s *keySet) holds(id string, now time.Time, age time.Duration) bool {
	return s != nil && s.byID[id] != nil && now.Sub(s.fetched).Abs() < age
}

type keyCache struct {
	url    string
	client attest.Client
	// current is read with no lock, so that a stranger's fetch holds up no honest token.
	current atomic.Pointer[keySet]

	mu      sync.Mutex
	tried   time.Time
	failure error
}

// holding gives keys that hold id, or else the newest that may be had.
func (c *keyCache) holding(ctx context.Context, id string, now time.Time) (*keySet, error) {
	if keys := c.current.Load(); keys.holds(id, now, keysFresh) {
		return keys, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.tried).Abs() >= fetchInterval {
		// Others share the result, so one caller's end must not spoil it.
		c.tried, c.failure = now, c.fetch(context.WithoutCancel(ctx), now)
	}
	keys := c.current.Load()
	if c.failure != nil && !keys.holds(id, now, keysUsable) {
		return nil, c.failure
	}
	return keys, nil
}

func (c *keyCache) fetch(ctx context.Context, now time.Time) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, nil)
	if err != nil {
		return err
	}
	body, err := c.client.Do(request)
	if err != nil {
		return err
	}
	var listed struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.Unmarshal(body, &listed); err != nil {
		return fmt.Errorf("%s is not a JSON Web Key Set: %w", c.url, err)
	}
	keys := &keySet{byID: map[string]*rsa.PublicKey{}, fetched: now}
	for _, text := range listed.Keys {
		// A key of a new kind must not hide the rest.
		var key jose.JSONWebKey
		err := key.UnmarshalJSON(text)
		if public, isRSA := key.Key.(*rsa.PublicKey); err == nil && isRSA {
			keys.byID[key.KeyID] = public
		}
	}
	if len(keys.byID) == 0 {
		return fmt.Errorf("%s is not a JSON Web Key Set with an RSA key", c.url)
	}
	c.current.Store(keys)
	return nil
}

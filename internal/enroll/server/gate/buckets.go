package gate

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	// A key that is forgotten starts with a full bucket, so a crowd can lock no one out.
	maxBuckets = 1 << 14
	maxWait    = 2 * time.Second
)

// ErrTooFast is the error for a caller whose turn is too far off to wait for.
var ErrTooFast = errors.New("too many requests")

// Buckets limits a rate for each key, in bounded memory.
type Buckets struct {
	limit rate.Limit
	burst int

	mu    sync.Mutex
	known *lru.Cache
}

// NewBuckets allows a burst, and then one in every interval.
func NewBuckets(interval time.Duration, burst int) *Buckets {
	return &Buckets{limit: rate.Every(interval), burst: burst, known: lru.New(maxBuckets)}
}

// Allow takes one from a key's bucket, if there is one.
func (b *Buckets) Allow(key string, now time.Time) bool { return b.bucket(key).AllowN(now, 1) }

// wait serves callers in order, so that a greedy one cannot take every turn of
// another who shares its key.
func (b *Buckets) wait(ctx context.Context, key string, cost int) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if b.bucket(key).WaitN(ctx, cost) != nil {
		return ErrTooFast
	}
	return nil
}

// delay is wait for a caller who goes on in any case.
func (b *Buckets) delay(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if b.bucket(key).Wait(ctx) != nil {
		<-ctx.Done()
	}
}

func (b *Buckets) bucket(key string) *rate.Limiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bucket, ok := b.known.Get(key); ok {
		return bucket.(*rate.Limiter)
	}
	bucket := rate.NewLimiter(b.limit, b.burst)
	b.known.Add(key, bucket)
	return bucket
}

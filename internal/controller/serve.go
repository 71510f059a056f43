package controller

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// ServeUntil calls serve, which starts web, and stops it once ctx ends: it goes on
// answering for the delay, and then gives open requests the drain time to finish.
func ServeUntil(ctx context.Context, web *http.Server, serve func() error, delay, drain time.Duration) error {
	failed := make(chan error, 1)
	go func() { failed <- serve() }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving: %w", err)
	case <-ctx.Done():
	}
	time.Sleep(delay)
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
	defer cancel()
	if web.Shutdown(draining) != nil {
		return web.Close()
	}
	return nil
}

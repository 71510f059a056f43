package attest

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"nodemoat/internal/prose"
)

const maxReplyBytes = 64 << 10

// Client is an HTTP client that follows no redirect, and bounds each reply in size and time.
type Client struct{ client *http.Client }

// NewClient uses no proxy if proxy is nil.
func NewClient(config *tls.Config, proxy func(*http.Request) (*url.URL, error)) Client {
	return Client{&http.Client{
		Transport:     &http.Transport{TLSClientConfig: config, Proxy: proxy, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: maxReplyBytes},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       10 * time.Second,
	}}
}

// StatusError is a reply other than 200.
type StatusError struct {
	Code int
	text string
}

func (e *StatusError) Error() string { return e.text }

// Do gives the body of a reply with status 200.
func (c Client) Do(request *http.Request) ([]byte, error) {
	// Errors leave out the query, which may hold a secret.
	place := url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, Path: request.URL.Path}
	reply, err := c.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("reaching %s: %w", &place, errors.Unwrap(err))
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes+1))
	switch {
	case reply.StatusCode != http.StatusOK:
		text := fmt.Sprintf("%s answered %s", &place, reply.Status)
		if said := strings.TrimSpace(string(body)); !strings.Contains(reply.Status, said) {
			text += fmt.Sprintf(": %.200s", said)
		}
		return nil, &StatusError{reply.StatusCode, Excerpt(text)}
	case err != nil:
		return nil, fmt.Errorf("reading the reply of %s: %w", &place, err)
	case len(body) > maxReplyBytes:
		return nil, fmt.Errorf("%s answered with more than %d bytes", &place, maxReplyBytes)
	}
	return body, nil
}

// Close ends the connections that are idle.
func (c Client) Close() error {
	c.client.CloseIdleConnections()
	return nil
}

// ParseURL accepts an absolute URL with one of the schemes.
func ParseURL(text string, schemes ...string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || !slices.Contains(schemes, parsed.Scheme) {
		return nil, fmt.Errorf("%q is not an %s URL", text, prose.Either(schemes))
	}
	return parsed, nil
}

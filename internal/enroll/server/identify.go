package server

import (
	"crypto/subtle"
	"slices"
	"strings"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/inventory"
	"nodemoat/internal/enroll/server/gate"
	"nodemoat/internal/prose"
)

// sharedTokens are for identities that have none of their own.
type sharedTokens struct {
	required bool
	digests  []v1alpha1.SHA256
}

// showing is what a caller showed, and the identities that list it.
type showing struct {
	origin gate.Origin
	// token is a digest, or empty.
	token              v1alpha1.SHA256
	byAddress, byToken []v1alpha1.NodeIdentity
}

func (s showing) is(digest v1alpha1.SHA256) bool {
	return subtle.ConstantTimeCompare([]byte(s.token), []byte(digest)) == 1
}

// identify says who the caller is, but not yet whether it may be served.
func (s showing) identify(shared sharedTokens, now time.Time) (*v1alpha1.NodeIdentity, *refusal) {
	// A machine whose own token fails must not become another by its address.
	if len(s.byToken) > 0 {
		return s.identifyByToken(now)
	}
	switch {
	case s.origin.Proxy:
		return nil, refuse("UnknownCaller", "this is a trusted proxy's address, and it named no caller outside --trusted-proxies; the routes under /v1 need the PROXY protocol or a direct connection")
	case len(s.byAddress) == 0:
		return nil, refuse("UnknownCaller", "no NodeIdentity lists this address or token")
	case len(s.byAddress) > 1:
		return nil, refuse("AddressShared", "%s list this address, so it identifies none; remove it from all but one, or give each a token", names(s.byAddress)).aboutAll(s.byAddress)
	}
	identity := &s.byAddress[0]
	showed := "no token"
	if s.token != "" {
		showed = "another token"
	}
	switch {
	case len(identity.Spec.Tokens) > 0:
		return nil, refuse("TokenRequired", "the identity has its own tokens and the caller showed %s; boot it with a config from nodemoat pointer --token-file, or add the SHA-256 of the token's text, with no newline, to spec.tokens", showed).about(identity)
	case shared.required && !slices.ContainsFunc(shared.digests, s.is):
		return nil, refuse("TokenRequired", "the join server needs a shared token and the caller showed %s; boot it with a config from nodemoat pointer --token-file, or add its token to serve's --token-file", showed).about(identity)
	}
	return identity, nil
}

func (s showing) identifyByToken(now time.Time) (*v1alpha1.NodeIdentity, *refusal) {
	var owners, expired, elsewhere []v1alpha1.NodeIdentity
	for _, identity := range s.byToken {
		for _, token := range identity.Spec.Tokens {
			switch {
			case !s.is(token.SHA256):
			case token.RequireAddress && (s.origin.Proxy || !slices.Contains(inventory.AddressesOf(&identity), s.origin.Address.String())):
				elsewhere = append(elsewhere, identity)
			case token.Expires != nil && !now.Before(token.Expires.Time):
				expired = append(expired, identity)
			default:
				owners = append(owners, identity)
			}
		}
	}
	switch {
	case len(owners) == 1:
		return &owners[0], nil
	case len(owners) > 1:
		return nil, refuse("TokenShared", "%s list its token, so it identifies none; give each its own", names(owners)).aboutAll(owners)
	case len(expired) > 0:
		return nil, refuse("TokenExpired", "its token has expired; change the token's expires in spec.tokens, or give the machine a new one").aboutAll(expired)
	}
	return nil, refuse("TokenFromOtherAddress", "its token has requireAddress, and this address is not listed; add it to spec.addresses, or replace the token if this is not your machine").aboutAll(elsewhere)
}

func names(identities []v1alpha1.NodeIdentity) string {
	var all []string
	for i := range identities {
		all = append(all, identities[i].Name)
	}
	slices.SortFunc(all, strings.Compare)
	return prose.Some(all, 3)
}

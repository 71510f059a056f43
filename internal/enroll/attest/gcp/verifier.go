package gcp

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/attest"
)

const (
	issuer = "https://accounts.google.com"
	// skew is how far the approver's clock may be from Google's.
	skew = 5 * time.Minute
)

// Verifier checks identity tokens.
type Verifier struct{ keys *keyCache }

// NewVerifier fetches Google's JSON Web Key Set from keys when a token first needs
// it, through the environment's proxy. With nil roots it trusts the system's.
func NewVerifier(keys *url.URL, roots *x509.CertPool) *Verifier {
	return &Verifier{&keyCache{url: keys.String(), client: attest.NewClient(&tls.Config{RootCAs: roots}, http.ProxyFromEnvironment)}}
}

// Name implements attest.Verifier.
func (*Verifier) Name() string { return v1alpha1.AttestorGCP }

// Verify gives the instance's project, zone and ID as the subject.
func (v *Verifier) Verify(ctx context.Context, claim attest.Claim) (attest.Verdict, error) {
	return attest.Guard(claim.Evidence, func() (attest.Verdict, error) {
		token, err := parseToken(claim.Evidence)
		if err != nil {
			return attest.Refuse("the evidence is not a JWT signed with RS256: %v", err), nil
		}
		id := token.Headers[0].KeyID
		keys, err := v.keys.holding(ctx, id, claim.Now)
		if err != nil {
			return attest.Verdict{}, fmt.Errorf("fetching Google's keys (--gcp-keys-url): %w", err)
		}
		if keys.byID[id] == nil {
			return attest.Refuse("the token names the signing key %.64q, which %s did not list at %s", id, v.keys.url, attest.Clock(keys.fetched)), nil
		}
		var said claims
		if err := token.Claims(keys.byID[id], &said); err != nil {
			return attest.Refuse("the token is not one that Google's key %q signed: %v", id, err), nil
		}
		return judge(&said, claim.Identity.Spec.Attestation.GCP, claim.Key, claim.Now), nil
	})
}

func judge(said *claims, want *v1alpha1.GCPAttestation, key v1alpha1.SHA256, now time.Time) attest.Verdict {
	i := said.Google.Instance
	switch {
	case want.ProjectID == "" || want.Zone == "" || want.InstanceName == "" && want.InstanceID == "":
		return attest.Refuse("the identity needs gcp.projectID, gcp.zone, and gcp.instanceName or gcp.instanceID")
	case said.Issuer != issuer:
		return attest.Refuse("the token's issuer is %q, not %q", said.Issuer, issuer)
	case !slices.Equal(said.Audience, []string{audience(key)}):
		return attest.Refuse("the token was made for another key than the request's: its audience is %q, not %q", said.Audience, audience(key))
	case said.IssuedAt == nil || said.Expiry == nil:
		return attest.Refuse("the token lacks its time of issue or of expiry")
	case now.Add(skew).Before(said.IssuedAt.Time()) || now.Add(-skew).After(said.Expiry.Time()):
		return attest.Refuse("the token is valid from %s to %s by Google's clock, and the approver's says %s",
			attest.Clock(said.IssuedAt.Time()), attest.Clock(said.Expiry.Time()), attest.Clock(now))
	case i == nil || i.ID == "":
		return attest.Refuse("the token names no instance: it is a service account's, or not of the format full")
	}
	if differences := attest.Differences(
		attest.Field{Name: "projectID", Proven: i.ProjectID, Wanted: want.ProjectID},
		attest.Field{Name: "zone", Proven: i.Zone, Wanted: want.Zone},
		attest.Field{Name: "instanceName", Proven: i.Name, Wanted: want.InstanceName},
		attest.Field{Name: "instanceID", Proven: i.ID, Wanted: want.InstanceID},
	); differences != "" {
		return attest.Refuse("the token is another instance's: %s", differences)
	}
	return attest.Verdict{Subject: i.ProjectID + "/" + i.Zone + "/" + i.ID}
}

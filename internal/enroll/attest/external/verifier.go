package external

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/attest"
	"nodemoat/internal/prose"
)

const (
	version         = 1
	maxSubjectBytes = 256
)

type question struct {
	Version     int                                   `json:"version"`
	Node        string                                `json:"node"`
	IdentityUID types.UID                             `json:"identityUID"`
	Parameters  map[string]v1alpha1.ExternalParameter `json:"parameters"`
	KeySHA256   v1alpha1.SHA256                       `json:"keySHA256"`
	Address     string                                `json:"address"`
	Evidence    []byte                                `json:"evidence"`
}

type reply struct {
	Version   int    `json:"version"`
	Decision  string `json:"decision"`
	Subject   string `json:"subject"`
	Challenge []byte `json:"challenge"`
	Reason    string `json:"reason"`
}

// Verifier asks the site's hook. The zero value has none, and refuses.
type Verifier struct {
	hook   *url.URL
	client attest.Client
}

// NewVerifier reaches the hook with no proxy.
func NewVerifier(hook *url.URL, config *tls.Config) Verifier {
	return Verifier{hook, attest.NewClient(config, nil)}
}

// Name implements attest.Verifier.
func (Verifier) Name() string { return v1alpha1.AttestorExternal }

// Verify leaves a claim undecided on any reply but a well-formed one.
func (v Verifier) Verify(ctx context.Context, claim attest.Claim) (attest.Verdict, error) {
	if v.hook == nil {
		return attest.Refuse("the approver runs without --external-url"), nil
	}
	return attest.Guard(claim.Evidence, func() (attest.Verdict, error) {
		verdict, err := v.ask(ctx, question{
			Version: version, Node: claim.Identity.Name, IdentityUID: claim.Identity.UID,
			Parameters: claim.Identity.Spec.Attestation.External.Parameters,
			KeySHA256:  claim.Key, Address: claim.Address, Evidence: claim.Evidence,
		})
		if err != nil {
			return attest.Verdict{}, fmt.Errorf("asking the hook (--external-url): %w", err)
		}
		return verdict, nil
	})
}

func (v Verifier) ask(ctx context.Context, q question) (none attest.Verdict, err error) {
	body, err := json.Marshal(q, json.Deterministic(true))
	if err != nil {
		return none, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, v.hook.String(), bytes.NewReader(body))
	if err != nil {
		return none, err
	}
	request.Header.Set("Content-Type", "application/json")
	if body, err = v.client.Do(request); err != nil {
		return none, err
	}
	return parseReply(body)
}

// parseReply takes no unknown or repeated field, which might qualify an acceptance.
func parseReply(body []byte) (none attest.Verdict, err error) {
	var r reply
	if err := json.Unmarshal(body, &r, json.RejectUnknownMembers(true)); err != nil {
		return none, fmt.Errorf("its reply cannot be read: %s", attest.Excerpt(err.Error()))
	}
	switch {
	case r.Version != version:
		return none, fmt.Errorf("its reply has version %d, not %d", r.Version, version)
	case r.Decision == "refuse" && r.Reason == "":
		return attest.Refuse("the hook refused, and gave no reason"), nil
	case r.Decision == "refuse":
		return attest.Refuse("the hook refused: %s", r.Reason), nil
	case r.Decision == "challenge":
		if len(r.Challenge) == 0 || len(r.Challenge) > attest.MaxChallengeBytes {
			return none, fmt.Errorf("its challenge has %d bytes, not 1 to %d", len(r.Challenge), attest.MaxChallengeBytes)
		}
		return attest.Verdict{Challenge: r.Challenge}, nil
	case r.Decision != "accept":
		return none, fmt.Errorf("its decision is %.64q, not accept, refuse or challenge", r.Decision)
	case len(r.Challenge) > 0 || r.Reason != "":
		return none, errors.New("it accepts, and also gives a challenge or a reason")
	case r.Subject == "" || len(r.Subject) > maxSubjectBytes || prose.Printable(strings.TrimSpace(r.Subject)) != r.Subject:
		return none, fmt.Errorf("it accepts with the subject %.64q, which is not 1 to %d bytes of printable text with no blanks around it", r.Subject, maxSubjectBytes)
	}
	return attest.Verdict{Subject: r.Subject}, nil
}

package tpm

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	attestation "github.com/google/go-attestation/attest"
	"github.com/google/go-tpm/legacy/tpm2"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/attest"
)

// challengeLifetime allows for a TPM that takes a minute to derive an RSA key.
const challengeLifetime = 5 * time.Minute

// Verifier checks TPMs' evidence.
type Verifier struct {
	roots  *x509.CertPool
	issuer string
	// master derives every challenge's secret. It never leaves the process.
	master []byte
}

// NewVerifier trusts roots to certify endorsement keys. With nil, keys must be pinned.
func NewVerifier(roots *x509.CertPool) *Verifier {
	v := &Verifier{roots: roots, issuer: rand.Text(), master: make([]byte, 32)}
	_, _ = rand.Read(v.master) // It never fails.
	return v
}

// Name implements attest.Verifier.
func (*Verifier) Name() string { return v1alpha1.AttestorTPM }

// Verify gives the endorsement key's digest as the subject.
func (v *Verifier) Verify(_ context.Context, claim attest.Claim) (attest.Verdict, error) {
	return attest.Guard(claim.Evidence, func() (attest.Verdict, error) {
		verdict, err := v.judge(claim)
		if err != nil {
			return attest.Refuse("%v", err), nil
		}
		return verdict, nil
	})
}

// judge gives a refusal as an error, since nothing here can be undecided.
func (v *Verifier) judge(claim attest.Claim) (none attest.Verdict, err error) {
	var shown evidence
	if err := json.Unmarshal(claim.Evidence, &shown); err != nil {
		return none, fmt.Errorf("the evidence is not a TPM's: %w", err)
	}
	if shown.Version != version {
		return none, fmt.Errorf("the evidence has version %d, and this approver reads a TPM's version %d", shown.Version, version)
	}
	ek, err := choose(claim.Identity.Spec.Attestation.TPM, &shown, v.roots, claim.Now)
	if err != nil {
		return none, err
	}
	ak := shown.AttestationKey
	if err := checkAttestationKey(ak.Public, claim.Key); err != nil {
		return none, err
	}
	secret := func(t ticket) []byte {
		return mac(v.master, []byte(claim.Identity.UID), []byte(claim.Key), []byte(ek.digest), ak.Public, strconv.AppendInt(nil, t.Expires, 10))
	}

	if a := shown.Answer; a != nil && a.Ticket.Issuer == v.issuer && claim.Now.Unix() < a.Ticket.Expires {
		if !hmac.Equal(a.Proof, proof(secret(a.Ticket), claim.Key)) {
			return none, fmt.Errorf("the answer to the challenge is wrong: it is not from the TPM with endorsement key %s, or is for another key or identity", ek.digest)
		}
		return attest.Verdict{Subject: string(ek.digest)}, nil
	}

	fresh := ticket{Issuer: v.issuer, Expires: claim.Now.Add(challengeLifetime).Unix()}
	activation := attestation.ActivationParameters{
		EK: ek.public,
		AK: attestation.AttestationParameters{Public: ak.Public, CreateData: ak.Creation, CreateAttestation: ak.Attestation, CreateSignature: ak.Signature},
		// The library takes the first bytes that it reads as the secret.
		Rand: io.MultiReader(bytes.NewReader(secret(fresh)), rand.Reader),
	}
	_, sealed, err := activation.Generate()
	if err != nil {
		return none, fmt.Errorf("the attestation key is unfit: %w", err)
	}
	// Each starts with its length, which the machine's library adds again.
	encoded, err := json.Marshal(challenge{Version: version, EndorsementKey: ek.digest, Credential: sealed.Credential[2:], Seed: sealed.Secret[2:], Ticket: fresh})
	return attest.Verdict{Challenge: encoded}, err
}

func checkAttestationKey(encoded []byte, key v1alpha1.SHA256) error {
	switch public, err := tpm2.DecodePublic(encoded); {
	case err != nil:
		return fmt.Errorf("the attestation key cannot be read: %w", err)
	case public.Attributes != attestationKeyAttributes:
		return fmt.Errorf("the attestation key has the attributes %#x, not %#x: those of a restricted signing key that cannot leave the TPM", uint32(public.Attributes), uint32(attestationKeyAttributes))
	case public.NameAlg != tpm2.AlgSHA256:
		return errors.New("the attestation key is not named by SHA-256")
	case !bytes.Equal(public.AuthPolicy, binding(key)):
		return fmt.Errorf("the evidence was made for another key than the request's, %s", key)
	}
	return nil
}

package tpm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/google/go-tpm/tpmutil"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/attest"
)

// Prover stores nothing in the TPM, and leaves nothing loaded between calls.
type Prover struct {
	// Path is a character device, or the Unix socket of a software TPM.
	Path string
}

// Name implements attest.Prover.
func (Prover) Name() string { return v1alpha1.AttestorTPM }

// Close implements attest.Prover.
func (Prover) Close() error { return nil }

// Prove never reveals a challenge's secret, so a challenge that someone drew for
// their own key gains them nothing here.
func (p Prover) Prove(ctx context.Context, key v1alpha1.SHA256, encoded []byte) ([]byte, error) {
	asked, err := parseChallenge(encoded)
	if err != nil {
		return nil, err
	}
	var shown *evidence
	if err := withTPM(ctx, p.Path, func(tpm io.ReadWriter) (err error) {
		shown, err = gather(tpm, key, asked)
		return err
	}); err != nil {
		return nil, err
	}
	return json.Marshal(shown)
}

func parseChallenge(encoded []byte) (*challenge, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	var c challenge
	if len(encoded) > attest.MaxChallengeBytes || json.Unmarshal(encoded, &c) != nil || c.Version != version {
		return nil, fmt.Errorf("the challenge is not one for a TPM, in version %d", version)
	}
	return &c, nil
}

func gather(tpm io.ReadWriter, key v1alpha1.SHA256, asked *challenge) (*evidence, error) {
	ak, public, err := loadAttestationKey(tpm, key)
	if err != nil {
		return nil, err
	}
	defer flush(tpm, ak)
	shown := &evidence{Version: version, AttestationKey: public, Chain: readChain(tpm)}
	err = eachEndorsementKey(tpm, func(ek tpmutil.Handle, e endorsement) error {
		shown.Endorsements = append(shown.Endorsements, e)
		if asked == nil || asked.EndorsementKey != enroll.Digest(e.Key) {
			return nil
		}
		secret, err := activate(tpm, ak, ek, asked)
		if err == nil {
			shown.Answer = &answer{Ticket: asked.Ticket, Proof: proof(secret, key)}
		}
		return err
	})
	if err == nil && asked != nil && shown.Answer == nil {
		err = fmt.Errorf("the challenge is for another TPM, with the endorsement key %.64q", asked.EndorsementKey)
	}
	return shown, err
}

// Describe pins the RSA endorsement key, or the ECC one of a TPM that has no other.
func (p Prover) Describe(ctx context.Context) (*v1alpha1.Attestation, error) {
	var pin v1alpha1.SHA256
	if err := withTPM(ctx, p.Path, func(tpm io.ReadWriter) error {
		return eachEndorsementKey(tpm, func(_ tpmutil.Handle, e endorsement) error {
			pin = cmp.Or(pin, enroll.Digest(e.Key))
			return nil
		})
	}); err != nil {
		return nil, err
	}
	return &v1alpha1.Attestation{TPM: &v1alpha1.TPMAttestation{EndorsementKeySHA256: string(pin)}}, nil
}

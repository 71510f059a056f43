package tpm

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"

	"github.com/google/go-tpm/legacy/tpm2"
	"github.com/google/go-tpm/tpmutil"

	"nodemoat/api/v1alpha1"
)

// The machine's commands go through go-tpm. go-attestation would store keys in the
// TPM for good, needs the owner hierarchy, and finds no ECC key that is not stored.

const (
	// chainIndex is the first of the indices where some TPMs store their intermediate CAs.
	chainIndex = tpmutil.Handle(0x01c00100)
	// enoughChainBytes keeps the evidence within its limit, whatever is stored there.
	enoughChainBytes = 12 << 10
)

// profile is one of the two endorsement keys in the low range of the TCG's EK Credential Profile.
type profile struct {
	template                tpm2.Public
	persistent, certificate tpmutil.Handle
}

func profiles() []profile {
	// The digest of TPM2_PolicySecret for the endorsement hierarchy, with no reference.
	command, _ := tpmutil.Pack([sha256.Size]byte{}, tpm2.CmdPolicySecret, tpm2.HandleEndorsement)
	inner := sha256.Sum256(command)
	policy := sha256.Sum256(inner[:])
	rsa := tpm2.Public{
		NameAlg: tpm2.AlgSHA256, AuthPolicy: policy[:],
		Attributes: tpm2.FlagFixedTPM | tpm2.FlagFixedParent | tpm2.FlagSensitiveDataOrigin | tpm2.FlagAdminWithPolicy | tpm2.FlagRestricted | tpm2.FlagDecrypt,
	}
	ecc, cipher := rsa, &tpm2.SymScheme{Alg: tpm2.AlgAES, KeyBits: 128, Mode: tpm2.AlgCFB}
	rsa.Type, rsa.RSAParameters = tpm2.AlgRSA, &tpm2.RSAParams{Symmetric: cipher, KeyBits: 2048, ModulusRaw: make([]byte, 256)}
	ecc.Type, ecc.ECCParameters = tpm2.AlgECC, &tpm2.ECCParams{Symmetric: cipher, CurveID: tpm2.CurveNISTP256, Point: tpm2.ECPoint{XRaw: make([]byte, 32), YRaw: make([]byte, 32)}}
	return []profile{{rsa, 0x81010001, 0x01c00002}, {ecc, 0x81010002, 0x01c0000a}}
}

// load prefers the stored key, since a chip may take a minute to derive it again.
func (p profile) load(tpm io.ReadWriter) (tpmutil.Handle, []byte, error) {
	if stored, _, _, err := tpm2.ReadPublic(tpm, p.persistent); err == nil && stored.MatchesTemplate(p.template) {
		key, err := stored.Key()
		if err != nil {
			return 0, nil, err
		}
		der, err := x509.MarshalPKIXPublicKey(key)
		return p.persistent, der, err
	}
	handle, key, err := tpm2.CreatePrimary(tpm, tpm2.HandleEndorsement, tpm2.PCRSelection{}, "", "", p.template)
	if err != nil {
		return 0, nil, err
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return handle, der, err
}

// eachEndorsementKey calls visit with each key that the TPM has, RSA first, while it is loaded.
func eachEndorsementKey(tpm io.ReadWriter, visit func(tpmutil.Handle, endorsement) error) error {
	found := false
	for _, p := range profiles() {
		handle, der, err := p.load(tpm)
		if _, unsupported := errors.AsType[tpm2.ParameterError](err); unsupported {
			continue
		}
		if err != nil {
			return fmt.Errorf("loading an endorsement key: %w", err)
		}
		found = true
		err = visit(handle, endorsement{Key: der, Certificate: readIndex(tpm, p.certificate)})
		flush(tpm, handle)
		if err != nil {
			return err
		}
	}
	if !found {
		return errors.New("it has no endorsement key of RSA 2048 or ECC P-256")
	}
	return nil
}

// readIndex gives nil for what is absent or unreadable, which only matters if the approver asks for it.
func readIndex(tpm io.ReadWriter, index tpmutil.Handle) []byte {
	data, _ := tpm2.NVReadEx(tpm, index, index, "", 0)
	return data
}

func readChain(tpm io.ReadWriter) (chain []byte) {
	for index := chainIndex; len(chain) < enoughChainBytes; index++ {
		part := readIndex(tpm, index)
		if len(part) == 0 {
			break
		}
		chain = append(chain, part...)
	}
	return chain
}

// loadAttestationKey derives a primary key, which is the same every time for one kubelet's key.
func loadAttestationKey(tpm io.ReadWriter, key v1alpha1.SHA256) (tpmutil.Handle, attestationKey, error) {
	scheme := tpm2.SigScheme{Alg: tpm2.AlgECDSA, Hash: tpm2.AlgSHA256}
	handle, public, creation, hash, ticket, _, err := tpm2.CreatePrimaryEx(tpm, tpm2.HandleEndorsement, tpm2.PCRSelection{}, "", "", tpm2.Public{
		Type: tpm2.AlgECC, NameAlg: tpm2.AlgSHA256, Attributes: attestationKeyAttributes, AuthPolicy: binding(key),
		ECCParameters: &tpm2.ECCParams{Sign: &scheme, CurveID: tpm2.CurveNISTP256},
	})
	if err != nil {
		return 0, attestationKey{}, fmt.Errorf("making an attestation key: %w", err)
	}
	attestation, signature, err := tpm2.CertifyCreation(tpm, "", handle, handle, nil, hash, scheme, ticket)
	if err != nil {
		flush(tpm, handle)
		return 0, attestationKey{}, fmt.Errorf("certifying the attestation key: %w", err)
	}
	return handle, attestationKey{Public: public, Creation: creation, Attestation: attestation, Signature: signature}, nil
}

// activate recovers a challenge's secret.
func activate(tpm io.ReadWriter, ak, ek tpmutil.Handle, c *challenge) ([]byte, error) {
	session, _, err := tpm2.StartAuthSession(tpm, tpm2.HandleNull, tpm2.HandleNull, make([]byte, 16), nil, tpm2.SessionPolicy, tpm2.AlgNull, tpm2.AlgSHA256)
	if err != nil {
		return nil, fmt.Errorf("starting a session: %w", err)
	}
	defer flush(tpm, session)
	noPassword := tpm2.AuthCommand{Session: tpm2.HandlePasswordSession, Attributes: tpm2.AttrContinueSession}
	if _, _, err := tpm2.PolicySecret(tpm, tpm2.HandleEndorsement, noPassword, session, nil, nil, nil, 0); err != nil {
		return nil, fmt.Errorf("authorising the endorsement key: %w", err)
	}
	secret, err := tpm2.ActivateCredentialUsingAuth(tpm, []tpm2.AuthCommand{noPassword, {Session: session, Attributes: tpm2.AttrContinueSession}}, ak, ek, c.Credential, c.Seed)
	if err != nil {
		return nil, fmt.Errorf("the challenge was not made for this TPM and this key: %w", err)
	}
	return secret, nil
}

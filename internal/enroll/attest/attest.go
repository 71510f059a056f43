// Package attest is the contract between a machine's proof of what it is and the
// approver's check of it. Each attestor has both halves in a package below.
package attest

import (
	"context"
	"time"

	"nodemoat/api/v1alpha1"
)

// Prover is the half that runs on the machine.
type Prover interface {
	// Name is the attestor's field in v1alpha1.Attestation.
	Name() string
	// Prove gives evidence for the key with this digest. The challenge is nil at
	// first, and then the one that the last evidence drew.
	Prove(ctx context.Context, key v1alpha1.SHA256, challenge []byte) ([]byte, error)
	// Describe gives the attestation under which this machine would pass.
	Describe(ctx context.Context) (*v1alpha1.Attestation, error)
	Close() error
}

// Verifier is the half that runs in the approver. It keeps nothing for a request,
// so that unproven requests can use nothing up. It is safe for concurrent use.
type Verifier interface {
	Name() string
	// Verify fails only if it could not decide, as when a provider is away.
	Verify(ctx context.Context, claim Claim) (Verdict, error)
}

// Claim says that the holder of a key is an identity's machine.
type Claim struct {
	// Identity names this attestor.
	Identity *v1alpha1.NodeIdentity
	Key      v1alpha1.SHA256
	// Address is the caller's, as the join server saw it.
	Address  string
	Evidence []byte
	Now      time.Time
}

// Verdict has one of its fields set. The zero value refuses.
type Verdict struct {
	// Subject is the machine that was proven, such as an instance's ID. No two
	// identities may enrol with one subject.
	Subject string
	// Challenge goes back to the machine, for its next evidence.
	Challenge []byte
	// Refusal tells an operator what did not hold. The machine never sees it.
	Refusal string
}

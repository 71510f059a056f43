// Package external leaves attestation to the site: a command on the machine makes
// the evidence, and an HTTPS hook judges it.
package external

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/attest"
)

// CommandTimeout is the Timeout that users get.
const CommandTimeout = time.Minute

// Prover runs the site's command.
type Prover struct {
	// Command is a program's path. No shell reads it.
	Command string
	Timeout time.Duration
}

// Name implements attest.Prover.
func (Prover) Name() string { return v1alpha1.AttestorExternal }

// Close implements attest.Prover.
func (Prover) Close() error { return nil }

// Prove gives the command the key's digest as its argument and the challenge as its input.
func (p Prover) Prove(ctx context.Context, key v1alpha1.SHA256, challenge []byte) ([]byte, error) {
	if len(challenge) > attest.MaxChallengeBytes {
		return nil, fmt.Errorf("the challenge has %d bytes, and the limit is %d", len(challenge), attest.MaxChallengeBytes)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.Timeout, fmt.Errorf("it did not end within %s", p.Timeout))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout := &tail{limit: attest.MaxEvidenceBytes, overflow: func() { stop(fmt.Errorf("it printed more than %d bytes", attest.MaxEvidenceBytes)) }}
	stderr := &tail{limit: 512, overflow: func() {}}
	cmd := exec.CommandContext(ctx, p.Command, string(key))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(challenge), stdout, stderr
	// A daemon that it started may keep its output open.
	cmd.WaitDelay = 2 * time.Second
	cancelWithChildren(cmd)
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, exec.ErrWaitDelay):
		err = errors.New("it left a process behind that holds its output open")
	case err == nil && len(stdout.kept) == 0:
		err = errors.New("it printed no evidence")
	case err == nil:
		return stdout.kept, nil
	}
	if said := attest.Excerpt(string(stderr.kept)); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return nil, fmt.Errorf("running %s (--external-command): %w", p.Command, err)
}

// Describe runs nothing, as only the site knows what its hook wants.
func (Prover) Describe(context.Context) (*v1alpha1.Attestation, error) {
	return &v1alpha1.Attestation{External: &v1alpha1.ExternalAttestation{}}, nil
}

// tail keeps the last bytes that were written.
type tail struct {
	limit    int
	overflow func()
	kept     []byte
}

func (t *tail) Write(p []byte) (int, error) {
	if t.kept = append(t.kept, p...); len(t.kept) > t.limit {
		t.kept = t.kept[len(t.kept)-t.limit:]
		t.overflow()
	}
	return len(p), nil
}

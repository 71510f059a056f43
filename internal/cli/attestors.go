package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"nodemoat/internal/enroll/attest"
)

// verifierFlags hold the attestors' trust roots.
type verifierFlags struct{}

func (f *verifierFlags) addFlags(*cobra.Command) {}

func (f *verifierFlags) verifiers() ([]attest.Verifier, error) { return nil, nil }

// proverFlags say where a machine finds its evidence.
type proverFlags struct{}

func (f *proverFlags) addFlags(*cobra.Command) {}

func (f *proverFlags) open(attestor string) (attest.Prover, error) {
	return nil, fmt.Errorf("there is no attestor %q", attestor)
}

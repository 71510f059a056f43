package cli

import (
	"github.com/spf13/cobra"

	"nodemoat/internal/enroll/approver"
)

// approverFlags are the controller's flags for its approver role.
type approverFlags struct {
	verifierFlags
	bootstrapTokens bool
}

func (f *approverFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.bootstrapTokens, "bootstrap-tokens", true, "Let a bootstrap token enrol an identity that has no attestor and no token of its own")
	f.verifierFlags.addFlags(cmd)
}

func (f *approverFlags) options() (approver.Options, error) {
	verifiers, err := f.verifiers()
	return approver.Options{Verifiers: verifiers, NoBootstrapTokens: !f.bootstrapTokens}, err
}

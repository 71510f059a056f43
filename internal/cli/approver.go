package cli

import (
	"github.com/spf13/cobra"

	"nodemoat/internal/enroll/approver"
)

// approverFlags are the controller's flags for its approver role.
type approverFlags struct {
	verifierFlags
}

func (f *approverFlags) addFlags(cmd *cobra.Command) { f.verifierFlags.addFlags(cmd) }

func (f *approverFlags) options() (approver.Options, error) {
	verifiers, err := f.verifiers()
	return approver.Options{Verifiers: verifiers}, err
}

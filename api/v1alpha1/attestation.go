package v1alpha1

// The attestors' names, which are the fields of Attestation.
const (
	AttestorTPM      = "tpm"
	AttestorGCP      = "gcp"
	AttestorAWS      = "aws"
	AttestorExternal = "external"
)

// Attestation names exactly one attestor.
//
// +kubebuilder:validation:XValidation:rule="[has(self.tpm), has(self.gcp), has(self.aws), has(self.external)].filter(x, x).size() == 1",message="name exactly one of tpm, gcp, aws and external"
type Attestation struct {
	TPM      *TPMAttestation      `json:"tpm,omitempty"`
	GCP      *GCPAttestation      `json:"gcp,omitempty"`
	AWS      *AWSAttestation      `json:"aws,omitempty"`
	External *ExternalAttestation `json:"external,omitempty"`
}

// Attestor is the name of the one that is set, or empty. The receiver may be nil.
func (a *Attestation) Attestor() string {
	switch {
	case a == nil:
		return ""
	case a.TPM != nil:
		return AttestorTPM
	case a.GCP != nil:
		return AttestorGCP
	case a.AWS != nil:
		return AttestorAWS
	case a.External != nil:
		return AttestorExternal
	}
	return ""
}

// MayRejoin reports whether the machine may enrol again with no reset. The receiver may be nil.
func (a *Attestation) MayRejoin() bool { return a != nil && a.TPM != nil && a.TPM.Rejoin }

// TPMAttestation says which TPM 2.0 the machine has.
type TPMAttestation struct {
	// EndorsementKeySHA256 pins the endorsement key.
	EndorsementKeySHA256 string `json:"endorsementKeySHA256,omitempty"`
	// Rejoin lets the TPM that enrolled do so again with a new key, as a diskless machine must.
	Rejoin bool `json:"rejoin,omitempty"`
}

// GCPAttestation names a Compute Engine instance.
type GCPAttestation struct{}

// AWSAttestation names an EC2 instance.
type AWSAttestation struct{}

// ExternalAttestation leaves the check to the site's hook.
type ExternalAttestation struct{}

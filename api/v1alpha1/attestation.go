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

// TPMAttestation says which TPM 2.0 the machine has. All that is given must hold.
//
// +kubebuilder:validation:XValidation:rule="has(self.endorsementKeySHA256) || has(self.certificate)",message="give endorsementKeySHA256, certificate or both"
type TPMAttestation struct {
	// EndorsementKeySHA256 pins the endorsement key, by the digest of its DER
	// SubjectPublicKeyInfo in hexadecimal of either case.
	//
	// +kubebuilder:validation:Pattern=`^[0-9A-Fa-f]{64}$`
	// +kubebuilder:validation:MaxLength=64
	EndorsementKeySHA256 string `json:"endorsementKeySHA256,omitempty"`
	// Certificate asks for an endorsement certificate from a CA in the approver's --tpm-ca.
	Certificate *TPMCertificate `json:"certificate,omitempty"`
	// Rejoin lets the TPM that enrolled do so again with a new key, as a diskless machine must.
	Rejoin bool `json:"rejoin,omitempty"`
}

// TPMCertificate says which endorsement certificate the TPM has.
//
// +kubebuilder:validation:XValidation:rule="has(self.serialNumber) != (has(self.anySerialNumber) && self.anySerialNumber)",message="give either serialNumber or anySerialNumber: true, which admits every TPM that the CA has certified"
type TPMCertificate struct {
	// SerialNumber is hexadecimal, with or without colons.
	//
	// +kubebuilder:validation:Pattern=`^(0x)?[0-9A-Fa-f]+(:[0-9A-Fa-f]{2})*$`
	// +kubebuilder:validation:MaxLength=128
	SerialNumber string `json:"serialNumber,omitempty"`
	// AnySerialNumber admits every TPM that the CA has certified. A vendor's CA
	// has certified all that the vendor sold, to anyone.
	AnySerialNumber bool `json:"anySerialNumber,omitempty"`
	// IssuerCommonName tells CAs apart, which may use the same serial numbers.
	//
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	IssuerCommonName string `json:"issuerCommonName,omitempty"`
}

// GCPAttestation names a Compute Engine instance. All that is given must hold.
//
// +kubebuilder:validation:XValidation:rule="has(self.instanceID) || has(self.instanceName)",message="give instanceID, instanceName or both"
type GCPAttestation struct {
	// ProjectID is not the project's number.
	//
	// +kubebuilder:validation:Pattern=`^([-.a-z0-9]+:)?[a-z][-a-z0-9]*$`
	// +kubebuilder:validation:MaxLength=128
	ProjectID string `json:"projectID"`
	// +kubebuilder:validation:Pattern=`^[a-z][-a-z0-9]*$`
	// +kubebuilder:validation:MaxLength=63
	Zone string `json:"zone"`
	// InstanceName can be known before the instance exists, and can be used again after it.
	//
	// +kubebuilder:validation:Pattern=`^[a-z][-a-z0-9]*$`
	// +kubebuilder:validation:MaxLength=63
	InstanceName string `json:"instanceName,omitempty"`
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]*$`
	// +kubebuilder:validation:MaxLength=20
	InstanceID string `json:"instanceID,omitempty"`
}

// AWSAttestation names an EC2 instance.
type AWSAttestation struct {
	// +kubebuilder:validation:Pattern=`^[0-9]{12}$`
	// +kubebuilder:validation:MaxLength=12
	AccountID string `json:"accountID"`
	// +kubebuilder:validation:Pattern=`^[a-z]+(-[a-z]+)+-[0-9]+$`
	// +kubebuilder:validation:MaxLength=63
	Region string `json:"region"`
	// +kubebuilder:validation:Pattern=`^i-[0-9a-f]{8,}$`
	// +kubebuilder:validation:MaxLength=63
	InstanceID string `json:"instanceID"`
}

// ExternalAttestation leaves the check to the site's hook.
type ExternalAttestation struct {
	// Parameters go to the hook, as an asset tag might.
	//
	// +mapType=atomic
	// +kubebuilder:validation:MaxProperties=16
	Parameters map[string]ExternalParameter `json:"parameters,omitempty"`
}

// ExternalParameter means something only to the site's hook.
//
// +kubebuilder:validation:MaxLength=4096
type ExternalParameter string

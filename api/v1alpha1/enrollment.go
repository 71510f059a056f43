package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// StartupTaint keeps pods off an enrolled machine's Node until its config is applied.
const StartupTaint = Group + "/joining"

// SHA256 is a digest in lower-case hexadecimal. A key's is that of its DER
// SubjectPublicKeyInfo, and a certificate's that of its DER.
//
// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
// +kubebuilder:validation:MaxLength=64
type SHA256 string

// JoinToken identifies one machine, from any address.
type JoinToken struct {
	// SHA256 is the digest of the token's text.
	SHA256 SHA256 `json:"sha256"`
	// Expires is when the token stops counting.
	Expires *metav1.Time `json:"expires,omitempty"`
	// RequireAddress accepts the token only from one of the identity's addresses.
	RequireAddress bool `json:"requireAddress,omitempty"`
}

// Enrollment records the one machine that has taken an identity.
type Enrollment struct {
	// KeySHA256 is the key that the machine enrolled with.
	KeySHA256 SHA256 `json:"keySHA256"`
	// Method is the attestor's name, or MethodAddress or MethodBootstrapToken.
	Method string `json:"method"`
	// Subject is what the attestor proved, such as an instance's ID.
	Subject string `json:"subject,omitempty"`
	// Request names the CertificateSigningRequest.
	Request string      `json:"request"`
	Time    metav1.Time `json:"time"`
	// Credentials are the latest that descend from the key, oldest first.
	//
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	Credentials []Credential `json:"credentials,omitempty"`
}

// The ways to enrol that need no attestor.
const (
	MethodAddress        = "address"
	MethodBootstrapToken = "bootstrap-token"
)

// Credential is a kubelet's client certificate.
type Credential struct {
	KeySHA256 SHA256 `json:"keySHA256"`
	// CertificateSHA256 is absent until the certificate is issued.
	CertificateSHA256 SHA256 `json:"certificateSHA256,omitempty"`
}

// ConfigReport is what a machine said of its PostApproval configs.
type ConfigReport struct {
	// KeySHA256 is that of the Enrollment under which the report was made.
	KeySHA256 SHA256 `json:"keySHA256"`
	// Digest names the configs that the report is about.
	//
	// +kubebuilder:validation:MaxLength=64
	Digest string      `json:"digest"`
	State  ConfigState `json:"state"`
	// Message is the machine's own text.
	//
	// +kubebuilder:validation:MaxLength=1024
	Message string      `json:"message,omitempty"`
	Time    metav1.Time `json:"time"`
}

// ConfigState is how far a machine has come with its configs.
//
// +kubebuilder:validation:Enum=Applied;Rebooting;Failed
type ConfigState string

// The states of a ConfigReport.
const (
	ConfigApplied   ConfigState = "Applied"
	ConfigRebooting ConfigState = "Rebooting"
	ConfigFailed    ConfigState = "Failed"
)

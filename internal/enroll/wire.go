// Package enroll holds what the join server, the approver and the machine must
// agree on: the server's routes, how a request travels in a CSR, and which
// machines are expected.
package enroll

import (
	"encoding/json"

	"nodemoat/api/v1alpha1"
)

// The join server's routes. A token travels as "Authorization: Bearer". Every
// refusal is the same 503.
//
// On the routes under /v1 the machine shows a TLS client certificate for its key:
// a self-signed one until it has enrolled. So a request is of no use to whoever
// has copied it.
const (
	// ConfigPath, followed by any pool's name, gives Ignition its config.
	ConfigPath = "/config/"
	// IdentityPath answers GET with a Welcome.
	IdentityPath = "/v1/identity"
	// EnrollPath takes a Request by POST, and answers with a Reply. It may be repeated.
	EnrollPath = "/v1/enroll"
	// TroublePath takes a Trouble by POST.
	TroublePath = "/v1/trouble"
)

// BundlePath answers GET with a Bundle, for the holder of the node's certificate.
func BundlePath(node string) string { return "/v1/nodes/" + node + "/config" }

// ReportPath takes a Report by PUT, from the holder of the node's certificate.
func ReportPath(node string) string { return "/v1/nodes/" + node + "/report" }

// Where the config that the server gives Ignition puts things on the machine.
const (
	UnitName   = "nodemoat-join.service"
	BinaryFile = "/opt/nodemoat/bin/nodemoat"
	CAFile     = "/etc/nodemoat/ca.crt"
	TokenFile  = "/etc/nodemoat/token"
)

const (
	// MaxRequestBytes bounds the body of any request to the server.
	MaxRequestBytes = 64 << 10
	// MaxBundleBytes bounds a Bundle.
	MaxBundleBytes = 16 << 20
)

// Welcome tells an expected machine who it is.
type Welcome struct {
	Node string `json:"node"`
	// Attestor is empty if the identity names none.
	Attestor string `json:"attestor,omitempty"`
	// Enrolled is set if the caller's key is the one that the identity enrolled with.
	Enrolled bool `json:"enrolled,omitempty"`
}

// Request asks for a kubelet's client certificate.
type Request struct {
	// CSR is one PEM block, for the key of the TLS client certificate.
	CSR      string `json:"csr"`
	Evidence []byte `json:"evidence,omitempty"`
}

// Reply has a challenge or a certificate. While there is neither, the server refuses.
type Reply struct {
	Challenge []byte `json:"challenge,omitempty"`
	// Certificate is PEM.
	Certificate string  `json:"certificate,omitempty"`
	Cluster     Cluster `json:"cluster,omitzero"`
}

// Cluster is how a kubelet reaches the API server.
type Cluster struct {
	Server string `json:"server"`
	// CA is PEM.
	CA string `json:"ca"`
}

// Trouble is why an expected machine cannot go on, for an operator with no console.
type Trouble struct {
	Message string `json:"message"`
}

// Bundle is a node's PostApproval configs.
type Bundle struct {
	// Digest changes whenever Ignition or Reboot does.
	Digest string `json:"digest"`
	// Ignition is all of them, merged.
	Ignition json.RawMessage `json:"ignition"`
	// Reboot has the digest of each config that asks for one, by name.
	Reboot  map[string]string `json:"reboot,omitempty"`
	Cluster Cluster           `json:"cluster"`
}

// Report says what became of a Bundle.
type Report struct {
	Digest  string               `json:"digest"`
	State   v1alpha1.ConfigState `json:"state"`
	Message string               `json:"message,omitempty"`
}

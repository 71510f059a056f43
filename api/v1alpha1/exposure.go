package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Exposure is what whoever is root on a node could read.
type Exposure struct {
	Time metav1.Time `json:"time"`
	// Pods counts the pods that were bound to the node, without mirror pods.
	Pods int32 `json:"pods,omitempty"`
	// Secrets were the node's to read. They are taken from references, so some may not exist.
	Secrets []ExposedSecret `json:"secrets,omitempty"`
	// Accounts are those that it could act as, the most dangerous first.
	Accounts []ExposedAccount `json:"accounts,omitempty"`
	// UnboundTokens name no node, so a quarantine does not hold them.
	UnboundTokens []UnboundToken `json:"unboundTokens,omitempty"`
	// Unknowns are what could not be read.
	Unknowns []string `json:"unknowns,omitempty"`
	// Omitted counts the entries that did not fit.
	Omitted Omitted `json:"omitted,omitempty,omitzero"`
}

// ExposedSecret is a Secret to rotate.
type ExposedSecret struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Via is one object that refers to it, as Pod/NAME, PersistentVolume/NAME or NodeConfig/NAME.
	Via string `json:"via"`
}

// ExposedAccount is a ServiceAccount or, with no namespace, the kubelet's user.
type ExposedAccount struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Access    Access `json:"access"`
	// Unbound is set if one of the UnboundTokens is this account's.
	Unbound bool `json:"unbound,omitempty"`
	// Reach is what RBAC gives it beyond the node, the most dangerous first.
	Reach []Reach `json:"reach,omitempty"`
}

// Access is how a node could act as an account.
type Access string

const (
	// AccessSecret is through one of the UnboundTokens alone.
	AccessSecret Access = "Secret"
	// AccessMounted is a token in one of its pods.
	AccessMounted Access = "Mounted"
	// AccessRequestable is a token that no pod mounts. The kubelet could ask
	// for it, unless the server restricts audiences, as it does from 1.33.
	AccessRequestable Access = "Requestable"
	// AccessCertificate is the kubelet's own.
	AccessCertificate Access = "Certificate"
)

// Reach is one power of an account.
type Reach struct {
	Power Power `json:"power"`
	// Scopes are NAMESPACE/NAME, with * for any. What has no namespace is NAME alone.
	Scopes []string `json:"scopes"`
	// Bindings give the power.
	Bindings []string `json:"bindings"`
	// OmittedScopes counts those that did not fit.
	OmittedScopes int32 `json:"omittedScopes,omitempty"`
	// OmittedBindings likewise.
	OmittedBindings int32 `json:"omittedBindings,omitempty"`
}

// Power is a way off the node.
type Power string

// No admission policy holds the first four, so they outlast a quarantine.
const (
	PowerEditAdmission       Power = "EditAdmission"
	PowerImpersonate         Power = "Impersonate"
	PowerCallKubelets        Power = "CallKubelets"
	PowerReadSecrets         Power = "ReadSecrets"
	PowerMintTokens          Power = "MintTokens"
	PowerGrantRights         Power = "GrantRights"
	PowerApproveCertificates Power = "ApproveCertificates"
	PowerRunPods             Power = "RunPods"
	PowerEnterPods           Power = "EnterPods"
	PowerDeleteQuarantines   Power = "DeleteQuarantines"
	PowerWriteNodes          Power = "WriteNodes"
)

// UnboundToken is a Secret of type kubernetes.io/service-account-token.
type UnboundToken struct {
	Namespace string `json:"namespace"`
	Secret    string `json:"secret"`
	Account   string `json:"account"`
	// Via is what refers to the Secret, or the account that may read it.
	Via string `json:"via"`
	// Inferred is set if the Secret's type was not seen, but only its name.
	Inferred bool `json:"inferred,omitempty"`
}

// Omitted counts entries by the list that they were cut from.
type Omitted struct {
	Secrets       int32 `json:"secrets,omitempty"`
	Accounts      int32 `json:"accounts,omitempty"`
	UnboundTokens int32 `json:"unboundTokens,omitempty"`
	Unknowns      int32 `json:"unknowns,omitempty"`
}

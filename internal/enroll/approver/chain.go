package approver

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/enroll"
)

const (
	// maxCredentials is the CustomResourceDefinition's limit.
	maxCredentials = 8
	// maxIssuances bounds the work for a node that renews without pause.
	maxIssuances = 64
)

// issuance is a client certificate that a signer has issued, whoever approved it.
type issuance struct {
	v1alpha1.Credential
	renewal bool
	// parent is the certificate that asked for a renewal.
	parent v1alpha1.SHA256
}

// issuances takes a node's CSRs, and gives the oldest first.
func issuances(node string, csrs []*csr) []issuance {
	// Within one second only the version tells which is the newest, and that one must outlast the others.
	csrs = slices.SortedStableFunc(slices.Values(csrs), func(a, b *csr) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(len(a.ResourceVersion), len(b.ResourceVersion)), cmp.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	var found []issuance
	for _, c := range slices.Backward(csrs) {
		if len(found) == maxIssuances {
			break
		}
		if c.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName || byKubelet(c) && c.Spec.Username != admit.KubeletPrefix+node {
			continue
		}
		if credential, ok := credentialIn(c.Status.Certificate); ok {
			found = append(found, issuance{credential, byKubelet(c), presented(c)})
		}
	}
	slices.Reverse(found)
	return found
}

func credentialIn(issued []byte) (v1alpha1.Credential, bool) {
	block, _ := pem.Decode(issued)
	if block == nil {
		return v1alpha1.Credential{}, false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return v1alpha1.Credential{}, false
	}
	key, err := enroll.KeyDigest(certificate.PublicKey)
	return v1alpha1.Credential{KeySHA256: key, CertificateSHA256: enroll.Digest(block.Bytes)}, err == nil
}

func hasCertificate(credentials []v1alpha1.Credential, digest v1alpha1.SHA256) bool {
	return digest != "" && slices.ContainsFunc(credentials, func(c v1alpha1.Credential) bool { return c.CertificateSHA256 == digest })
}

// chain gives an enrolment's credentials with the issuances that descend from its
// key. It gives the same again for its own result, or every write would bring another.
func chain(enrollment *v1alpha1.Enrollment, issued []issuance) []v1alpha1.Credential {
	if enrollment == nil {
		return nil
	}
	known := slices.Clone(enrollment.Credentials)
	// A parent that was written to later may come after its child.
	for before := -1; before < len(known); {
		before = len(known)
		for _, i := range issued {
			descends := i.renewal && hasCertificate(known, i.parent) || !i.renewal && i.KeySHA256 == enrollment.KeySHA256
			if descends && !slices.Contains(known, i.Credential) {
				known = append(known, i.Credential)
			}
		}
	}
	// Those whose CSR is gone are the oldest.
	position := func(c v1alpha1.Credential) int {
		return slices.IndexFunc(issued, func(i issuance) bool { return i.Credential == c })
	}
	slices.SortStableFunc(known, func(a, b v1alpha1.Credential) int { return position(a) - position(b) })
	known = trim(known)
	if !slices.ContainsFunc(known, func(c v1alpha1.Credential) bool { return !slices.Contains(enrollment.Credentials, c) }) {
		return enrollment.Credentials
	}
	return known
}

// trim first drops the certificates whose key has a later one, so that many for
// one key do not push out the one that the kubelet will renew.
func trim(credentials []v1alpha1.Credential) []v1alpha1.Credential {
	for i := 0; i < len(credentials) && len(credentials) > maxCredentials; {
		if slices.ContainsFunc(credentials[i+1:], func(c v1alpha1.Credential) bool { return c.KeySHA256 == credentials[i].KeySHA256 }) {
			credentials = slices.Delete(credentials, i, i+1)
		} else {
			i++
		}
	}
	return credentials[max(0, len(credentials)-maxCredentials):]
}

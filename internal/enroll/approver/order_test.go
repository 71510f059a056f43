package approver

import (
	"fmt"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
)

func TestTheNewestCertificateOfOneSecondIsKept(t *testing.T) {
	m := newMachine(t, "n1")
	var csrs []*csr
	var newest v1alpha1.SHA256
	for i := range maxCredentials + 3 {
		certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "n1"}, m.key)
		must(t, err)
		issued, err := cert.EncodeCertificates(certificate)
		must(t, err)
		// By name, as the cache gives them, the newest comes first.
		csrs = append([]*csr{{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: fmt.Sprint(95 + i)},
			Spec:       certificatesv1.CertificateSigningRequestSpec{SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName},
			Status:     certificatesv1.CertificateSigningRequestStatus{Certificate: issued},
		}}, csrs...)
		newest = enroll.Digest(certificate.Raw)
	}
	if kept := chain(&v1alpha1.Enrollment{KeySHA256: m.digest}, issuances("n1", csrs)); len(kept) != maxCredentials || !hasCertificate(kept, newest) {
		t.Errorf("kept %v, want %d with %s", kept, maxCredentials, newest)
	}
}

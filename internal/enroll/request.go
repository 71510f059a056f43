package enroll

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/internal/admit"
)

// RequestsFor lists the CSRs of one signer that ask for a node's name, oldest
// first. Anyone may have made them.
func RequestsFor(ctx context.Context, c client.Reader, signer, node string) ([]certificatesv1.CertificateSigningRequest, error) {
	var list certificatesv1.CertificateSigningRequestList
	if err := c.List(ctx, &list, client.MatchingFields{"spec.signerName": signer}); err != nil {
		return nil, fmt.Errorf("listing certificate requests: %w", err)
	}
	requests := slices.DeleteFunc(list.Items, func(csr certificatesv1.CertificateSigningRequest) bool {
		block, _ := pem.Decode(csr.Spec.Request)
		if block == nil {
			return true
		}
		request, err := x509.ParseCertificateRequest(block.Bytes)
		return err != nil || request.Subject.CommonName != admit.KubeletPrefix+node
	})
	slices.SortStableFunc(requests, func(a, b certificatesv1.CertificateSigningRequest) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return requests, nil
}

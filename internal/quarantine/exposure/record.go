// Package exposure records what whoever is root on a node could read, and words it for a responder.
package exposure

import (
	"context"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
)

// Budget is the time that the controller can spare before pods must go.
const Budget = 3 * time.Second

// Options say what to record.
type Options struct {
	Node string
	// Namespace is the join server's, which holds the Secrets of NodeConfigs.
	Namespace string
	Now       time.Time
	// Budget, unless zero, limits every read but that of the pods.
	Budget time.Duration
}

// Record reads no Secret.
func Record(_ context.Context, _ *rest.Config, options Options) (*v1alpha1.Exposure, error) {
	return &v1alpha1.Exposure{Time: metav1.NewTime(options.Now), Unknowns: []string{"nothing is read yet"}}, nil
}

// Sharpen reads again with the caller's rights.
func Sharpen(_ context.Context, _ *rest.Config, _ string, recorded *v1alpha1.Exposure) (*v1alpha1.Exposure, error) {
	return recorded, nil
}

// Report is the incident report.
type Report struct{}

// NewReport takes a Quarantine.
func NewReport(*v1alpha1.Quarantine) Report { return Report{} }

// WriteText writes it for a terminal.
func (Report) WriteText(io.Writer) error { return nil }

// WriteJSON writes it for programs.
func (Report) WriteJSON(io.Writer) error { return nil }

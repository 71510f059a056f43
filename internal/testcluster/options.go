package testcluster

import "nodemoat/internal/testcluster/assets"

// Option changes how a cluster starts.
type Option func(*settings)

type settings struct {
	version         string
	controllers     []string
	scheduler       bool
	auditLevel      string
	apiServerFlags  []string
	controllerFlags []string
	schedulerFlags  []string
}

// Versions lists the Kubernetes versions that tests run on. The first is the default.
func Versions() []string { return assets.Versions() }

// WithVersion chooses one of Versions.
func WithVersion(version string) Option { return func(s *settings) { s.version = version } }

// WithControllers runs kube-controller-manager with these controllers, named as
// its --controllers flag names them. It signs CSRs with the cluster's CA.
func WithControllers(names ...string) Option {
	return func(s *settings) { s.controllers = append(s.controllers, names...) }
}

// WithScheduler runs kube-scheduler, with any further flags.
func WithScheduler(flags ...string) Option {
	return func(s *settings) { s.scheduler, s.schedulerFlags = true, append(s.schedulerFlags, flags...) }
}

// WithAudit logs every request to Cluster.AuditLog at a level: "Metadata",
// "Request" or "RequestResponse".
func WithAudit(level string) Option { return func(s *settings) { s.auditLevel = level } }

// WithAPIServerFlags adds flags after the defaults.
func WithAPIServerFlags(flags ...string) Option {
	return func(s *settings) { s.apiServerFlags = append(s.apiServerFlags, flags...) }
}

// WithControllerFlags adds flags to kube-controller-manager.
func WithControllerFlags(flags ...string) Option {
	return func(s *settings) { s.controllerFlags = append(s.controllerFlags, flags...) }
}

func (s *settings) programs() []string {
	programs := []string{assets.Etcd, assets.APIServer, assets.Kubectl}
	if len(s.controllers) > 0 {
		programs = append(programs, assets.ControllerManager)
	}
	if s.scheduler {
		programs = append(programs, assets.Scheduler)
	}
	return programs
}

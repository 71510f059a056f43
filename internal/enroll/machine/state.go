package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
)

const (
	stateFile    = "/var/lib/nodemoat/state.json"
	lockFile     = "/var/lib/nodemoat/lock"
	stateVersion = 1
)

// phase is how far the machine has come since it last enrolled with a new key.
type phase string

const (
	// phaseEnrolled is the only one in which the machine is known to serve no pods.
	phaseEnrolled phase = "Enrolled"
	// phaseConfigured lasts until the server has heard of it, and so can lift the startup taint.
	phaseConfigured phase = "Configured"
	phaseJoined     phase = "Joined"
)

// state is one file, so that it changes all at once.
type state struct {
	Version int   `json:"version"`
	Phase   phase `json:"phase,omitempty"`
	// Credential is the certificate and the key that the machine enrolled with, as PEM.
	Credential string `json:"credential,omitempty"`
	// NextKey is PEM. It takes Credential's place only once it has a certificate.
	NextKey string         `json:"nextKey,omitempty"`
	Cluster enroll.Cluster `json:"cluster,omitzero"`
	// Replaceable has the digest of the kubelet's files as join wrote them, or
	// found them when it enrolled. With other content, a file is someone else's.
	Replaceable map[string]v1alpha1.SHA256 `json:"replaceable,omitempty"`
	// RestartKubelet is set from before one of those files changes until after the restart.
	RestartKubelet bool `json:"restartKubelet,omitempty"`
	// Start has the units that were enabled, and wait for the kubelet's files.
	Start []string `json:"start,omitempty"`
	// StartFailed is the digest of the bundle under which they did not start.
	StartFailed string `json:"startFailed,omitempty"`
	// Reboots has, for the digest of each config that asked for one, the boot in which it was applied.
	Reboots map[string]string `json:"reboots,omitempty"`

	credential *credential
	nextKey    *credential
}

func parseState(data []byte) (state, error) {
	var s state
	// A later version may fail to decode, and should be named all the same.
	err := json.Unmarshal(data, &s)
	switch {
	case s.Version > stateVersion:
		return s, fmt.Errorf("it has version %d, and this nodemoat reads only version %d", s.Version, stateVersion)
	case err != nil:
		return s, err
	case s.Version != stateVersion:
		return s, errors.New("it has no version")
	case !slices.Contains([]phase{"", phaseEnrolled, phaseConfigured, phaseJoined}, s.Phase):
		return s, fmt.Errorf("there is no phase %q", s.Phase)
	}
	if s.Credential != "" {
		if s.credential, err = parseCredential([]byte(s.Credential)); err != nil {
			return s, fmt.Errorf("credential: %w", err)
		}
	}
	if s.NextKey != "" {
		if s.nextKey, err = selfSigned([]byte(s.NextKey)); err != nil {
			return s, fmt.Errorf("nextKey: %w", err)
		}
	}
	return s, nil
}

func (s state) encode() ([]byte, error) {
	data, err := json.MarshalIndent(s, "", "  ")
	return append(data, '\n'), err
}

func (r *run) load() error {
	data, err := r.root.ReadFile(stateFile)
	if errors.Is(err, fs.ErrNotExist) {
		r.state.Version, err = stateVersion, nil
	} else if err == nil {
		r.state, err = parseState(data)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", stateFile, err)
	}
	if r.state.Replaceable == nil {
		r.state.Replaceable = map[string]v1alpha1.SHA256{}
	}
	if r.state.Reboots == nil {
		r.state.Reboots = map[string]string{}
	}
	if held := r.credentials(); len(held) > 0 {
		r.node = held[0].node()
	}
	return nil
}

func (r *run) save() error {
	data, err := r.state.encode()
	if err != nil {
		return err
	}
	return r.write(stateFile, data, 0o600)
}

func (r *run) write(file string, content []byte, mode fs.FileMode) error {
	_, err := r.root.WriteFile(file, content, mode)
	return err
}

// lock waits for any other run. The kernel frees the lock of one that was killed.
func (r *run) lock(ctx context.Context) (io.Closer, error) {
	if err := r.root.MkdirAll(path.Dir(lockFile), 0o700); err != nil {
		return nil, err
	}
	resolved, err := r.root.HostPath(lockFile)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(resolved, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		switch locked, err := tryLock(file); {
		case err != nil:
			return nil, errors.Join(fmt.Errorf("locking %s: %w", lockFile, err), file.Close())
		case locked:
			return file, nil
		}
		r.sayOnce("Waiting for another nodemoat join, which holds %s.", lockFile)
		if !sleep(ctx, 100*time.Millisecond) {
			return nil, errors.Join(UnfinishedError{fmt.Errorf("another nodemoat join holds %s", lockFile)}, file.Close())
		}
	}
}

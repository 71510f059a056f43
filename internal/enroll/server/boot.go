package server

import (
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/nodeconfig"
	"nodemoat/internal/enroll/pointer"
)

// downloadTime is ample, since Ignition does not retry a download that is cut short.
const downloadTime = 30 * time.Minute

// config answers Ignition.
func (s *server) config(c *call, identity *v1alpha1.NodeIdentity) *refusal {
	version, err := nodeconfig.Accepted(strings.Join(c.Header.Values("Accept"), ","))
	if err != nil {
		return refuse("IgnitionTooOld", "%v; boot an image with Ignition 2 or later", err)
	}
	target := pointer.Target{Server: s.url, CA: s.ownCA().PEM, Token: c.token}
	if target.Server == "" {
		if target.Server, err = pointer.ParseServer("https://" + c.Host); err != nil {
			return refuse("BadRequest", "its Host header is no name or address that join could use; pass --url to serve")
		}
	}
	configs, err := s.library.current(c.Context())
	if err != nil {
		return failure(err)
	}
	selected := nodeconfig.Select(configs.checked, identity, v1alpha1.PreApproval)
	config, err := nodeconfig.Render(selected, target.Additions(s.binary.checksum), version)
	if err != nil {
		return invalidConfig(err)
	}
	c.send("application/json", config)
	if c.Method == http.MethodGet {
		s.announce(c, identity, "ConfigServed", "Gave "+c.origin.Address.String()+" its first config; next it fetches the program, boots and runs join")
	}
	return nil
}

func invalidConfig(err error) *refusal {
	return refuse("ConfigInvalid", "%v; mend the NodeConfig (see: kubectl get nodeconfigs -o wide)", err)
}

// announce records a step that a machine has taken.
func (s *server) announce(c *call, identity *v1alpha1.NodeIdentity, reason, note string) {
	s.log.Info("Served", "address", c.origin.Address.String(), "route", c.route, "node", identity.Name)
	s.events.record(identity, s.now(), corev1.EventTypeNormal, reason, note)
}

// binary is held open, so that an upgrade which replaces the file changes nothing that is served.
type binary struct {
	file     *os.File
	opened   fs.FileInfo
	checksum string
}

func openBinary(path string) (b *binary, err error) {
	if path == "" {
		if runtime.GOOS != "linux" {
			return nil, errors.New("this program is not for Linux: name the one that machines are to run")
		}
		if path, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	b = &binary{}
	if b.file, err = os.Open(path); err != nil {
		return nil, err
	}
	sum := sha512.New()
	if b.opened, err = b.file.Stat(); err == nil {
		_, err = io.Copy(sum, b.contents())
	}
	if err == nil && (!b.opened.Mode().IsRegular() || b.opened.Size() == 0) {
		err = fmt.Errorf("%s is not a program", path)
	}
	if err != nil {
		return nil, errors.Join(err, b.file.Close())
	}
	b.checksum = hex.EncodeToString(sum.Sum(nil))
	return b, nil
}

func (b *binary) contents() io.Reader { return io.NewSectionReader(b.file, 0, b.opened.Size()) }

// program never gives bytes that would fail Ignition's check, which is fatal where a refusal is not.
func (s *server) program(c *call, _ *v1alpha1.NodeIdentity) *refusal {
	b := s.binary
	if wanted, ok := strings.CutPrefix(c.URL.Path, pointer.BinaryPath+"/"); ok && wanted != b.checksum {
		return refuse("OtherBinary", "its config names another build of nodemoat than this join server has; if no upgrade is under way, restart the machine")
	}
	if now, err := b.file.Stat(); err != nil || now.Size() != b.opened.Size() || !now.ModTime().Equal(b.opened.ModTime()) {
		return refuse("OtherBinary", "%s has been overwritten since the join server started; restart the join server, and then the machine", b.file.Name())
	}
	if err := http.NewResponseController(c.response).SetWriteDeadline(s.now().Add(downloadTime)); err != nil {
		return failure(err)
	}
	c.response.Header().Set("Content-Type", "application/octet-stream")
	c.response.Header().Set("Content-Length", strconv.FormatInt(b.opened.Size(), 10))
	if c.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(c.response, b.contents()); err != nil {
		s.log.Info("A download was cut short", "address", c.origin.Address.String(), "message", err.Error())
	}
	return nil
}

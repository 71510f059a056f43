// Command nodemoat keeps one compromised Kubernetes node from becoming more.
package main

import (
	"context"
	"os"
	"time"

	// Kubeconfigs may name an auth provider, as for kubectl.
	_ "k8s.io/client-go/plugin/pkg/client/auth"

	"nodemoat/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], cli.Env{Program: os.Args[0], In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Now: time.Now}))
}

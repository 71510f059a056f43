package cli

import (
	"context"
	"fmt"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"nodemoat/internal/snapshot"
)

// input holds the flags that say what to read.
type input struct {
	connection
	cluster    bool
	namespace  string
	staticPods []string
}

// addFlags goes after the command's own flags.
func (in *input) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&in.cluster, "cluster", false, "Read the current cluster too, and lay the files over it")
	cmd.Flags().StringVarP(&in.namespace, "namespace", "n", "", "Namespace of the objects in files that have none")
	cmd.Flags().SortFlags = false
	in.connection.addFlags(cmd)
}

// load reads the paths, or with none the current cluster.
func (in *input) load(ctx context.Context, env Env, paths []string) (*snapshot.Snapshot, error) {
	if in.namespace != "" && len(content.IsDNS1123Label(in.namespace)) > 0 {
		return nil, fmt.Errorf("--namespace %q is not a valid namespace", in.namespace)
	}
	source := snapshot.Source{Paths: paths, StaticPods: in.staticPods, Stdin: env.In, Namespace: in.namespace}
	if noFiles := len(paths)+len(in.staticPods) == 0; in.cluster || noFiles {
		var err error
		if source.Cluster, err = in.config(); err != nil {
			if noFiles {
				err = fmt.Errorf(`%w; or name files, folders or "-" to read`, err)
			}
			return nil, err
		}
		if terminalWidth(env.Err) > 0 {
			const clearLine = "\r\x1b[K"
			var lock sync.Mutex
			source.Progress = func(what string, count int) {
				lock.Lock()
				defer lock.Unlock()
				fmt.Fprintf(env.Err, "%sReading the cluster: %d %s", clearLine, count, what)
			}
			defer fmt.Fprint(env.Err, clearLine)
		}
	}
	return snapshot.Load(ctx, source)
}

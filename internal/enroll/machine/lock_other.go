//go:build !unix

package machine

import (
	"errors"
	"os"
)

func tryLock(*os.File) (bool, error) { return false, errors.New("only a Linux machine can join") }

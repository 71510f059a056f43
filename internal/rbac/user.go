package rbac

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

// User is an identity as the API server sees it after authentication.
type User struct {
	Name   string
	Groups []string
}

// ServiceAccount is the identity of an account's tokens.
func ServiceAccount(account types.NamespacedName) User {
	return User{
		Name:   serviceaccount.MakeUsername(account.Namespace, account.Name),
		Groups: append(serviceaccount.MakeGroupNames(account.Namespace), user.AllAuthenticated),
	}
}

// Kubelet is the identity of a node's client certificate. What the Node
// authorizer gives it is not RBAC, and is no part of its Rights.
func Kubelet(node string) User {
	return User{Name: "system:node:" + node, Groups: []string{user.NodesGroup, user.AllAuthenticated}}
}

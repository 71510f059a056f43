package exposure

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/storage/ephemeral"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/snapshot"
)

// secretsOf follows the node authorizer's graph: from pods to Secrets, and through their claims and volumes.
func secretsOf(pods []*corev1.Pod, volumes map[types.NamespacedName][]v1alpha1.ExposedSecret, configs []v1alpha1.ExposedSecret) []v1alpha1.ExposedSecret {
	secrets := slices.Clone(configs)
	for _, pod := range pods {
		for _, name := range snapshot.CredentialsOf(&pod.Spec).Secrets {
			secrets = append(secrets, v1alpha1.ExposedSecret{Namespace: pod.Namespace, Name: name, Via: "Pod/" + pod.Name})
		}
		for _, claim := range claimsOf(pod) {
			secrets = append(secrets, volumes[types.NamespacedName{Namespace: pod.Namespace, Name: claim}]...)
		}
	}
	slices.SortFunc(secrets, func(a, b v1alpha1.ExposedSecret) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Via, b.Via))
	})
	secrets = slices.CompactFunc(secrets, func(a, b v1alpha1.ExposedSecret) bool { return a.Namespace == b.Namespace && a.Name == b.Name })
	// The server takes almost any text as a reference, but no Secret can have such a name.
	return slices.DeleteFunc(secrets, func(s v1alpha1.ExposedSecret) bool {
		return len(validation.IsDNS1123Subdomain(s.Name))+len(validation.IsDNS1123Label(s.Namespace)) > 0
	})
}

func claimsOf(pod *corev1.Pod) (claims []string) {
	for i := range pod.Spec.Volumes {
		if volume := &pod.Spec.Volumes[i]; volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			claims = append(claims, ephemeral.VolumeClaimName(pod, volume))
		}
	}
	return claims
}

// secretsOfVolume leaves out a CSI controller's Secrets, which no kubelet may read.
func secretsOfVolume(v *corev1.PersistentVolumeSource, claimNamespace string) (secrets []corev1.SecretReference) {
	add := func(defaultNamespace string, refs ...*corev1.SecretReference) {
		for _, ref := range refs {
			if ref != nil {
				secrets = append(secrets, corev1.SecretReference{Namespace: cmp.Or(ref.Namespace, defaultNamespace), Name: ref.Name})
			}
		}
	}
	switch {
	case v.CSI != nil:
		add("", v.CSI.NodeStageSecretRef, v.CSI.NodePublishSecretRef, v.CSI.NodeExpandSecretRef)
	case v.AzureFile != nil:
		add(claimNamespace, &corev1.SecretReference{Namespace: *cmp.Or(v.AzureFile.SecretNamespace, new("")), Name: v.AzureFile.SecretName})
	case v.CephFS != nil:
		add(claimNamespace, v.CephFS.SecretRef)
	case v.Cinder != nil:
		add("", v.Cinder.SecretRef)
	case v.FlexVolume != nil:
		add(claimNamespace, v.FlexVolume.SecretRef)
	case v.ISCSI != nil:
		add(claimNamespace, v.ISCSI.SecretRef)
	case v.RBD != nil:
		add(claimNamespace, v.RBD.SecretRef)
	case v.ScaleIO != nil:
		add(claimNamespace, v.ScaleIO.SecretRef)
	case v.StorageOS != nil && v.StorageOS.SecretRef != nil:
		add("", &corev1.SecretReference{Namespace: v.StorageOS.SecretRef.Namespace, Name: v.StorageOS.SecretRef.Name})
	}
	return secrets
}

// accountsOf needs no rule about automounting: admission has added the volume to a pod that exists.
func accountsOf(pods []*corev1.Pod) (accounts []v1alpha1.ExposedAccount) {
	mounted := map[types.NamespacedName]bool{}
	for _, pod := range pods {
		credentials := snapshot.CredentialsOf(&pod.Spec)
		key := types.NamespacedName{Namespace: pod.Namespace, Name: credentials.Account}
		mounted[key] = mounted[key] || credentials.Projected
	}
	for key, isMounted := range mounted {
		account := v1alpha1.ExposedAccount{Namespace: key.Namespace, Name: key.Name, Access: v1alpha1.AccessRequestable}
		if isMounted {
			account.Access = v1alpha1.AccessMounted
		}
		accounts = append(accounts, account)
	}
	return accounts
}

// inferTokens guesses from names. Kubernetes before 1.24 made ACCOUNT-token-xxxxx
// and listed it in the account, and people mostly write ACCOUNT-token.
func inferTokens(accounts map[types.NamespacedName][]string, exposed []v1alpha1.ExposedSecret) (tokens []v1alpha1.UnboundToken) {
	add := func(namespace, secret, account string) {
		tokens = append(tokens, v1alpha1.UnboundToken{Namespace: namespace, Secret: secret, Account: account, Inferred: true})
	}
	for account, listed := range accounts {
		for _, secret := range listed {
			if namesake(secret) == account.Name {
				add(account.Namespace, secret, account.Name)
			}
		}
	}
	for _, secret := range exposed {
		account := types.NamespacedName{Namespace: secret.Namespace, Name: namesake(secret.Name)}
		if listed, exists := accounts[account]; exists && !slices.Contains(listed, secret.Name) {
			add(secret.Namespace, secret.Name, account.Name)
		}
	}
	return tokens
}

func namesake(secret string) string {
	const generated = len("-xxxxx")
	if end := len(secret) - generated; end > 0 && secret[end] == '-' && strings.HasSuffix(secret[:end], "-token") {
		secret = secret[:end]
	}
	if account, ok := strings.CutSuffix(secret, "-token"); ok {
		return account
	}
	return ""
}

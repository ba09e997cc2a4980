package render

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
)

// BootstrapRBAC lets a token's holder ask for a node's certificate, has it approved, and lets nodes renew theirs.
func BootstrapRBAC(spec *config.Spec) []runtime.Object {
	const getNodes, approver = "kubeadm:get-nodes", "system:certificates.k8s.io:certificatesigningrequests:"
	return append([]runtime.Object{
		clusterRole(getNodes, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}),
		clusterRoleBinding(getNodes, getNodes, group(groupBootstrappers)),
		clusterRoleBinding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", group(groupBootstrappers)),
		clusterRoleBinding("kubeadm:node-autoapprove-bootstrap", approver+"nodeclient", group(groupBootstrappers)),
		clusterRoleBinding("kubeadm:node-autoapprove-certificate-rotation", approver+"selfnodeclient", group(groupNodes)),
	}, KubeletClientBinding(spec)...)
}

// ClusterAdminsBinding gives admin.conf its rights.
func ClusterAdminsBinding() []runtime.Object {
	return []runtime.Object{clusterRoleBinding(groupClusterAdmins, "cluster-admin", group(groupClusterAdmins))}
}

// KubeletClientBinding lets the API server reach kubelets. It is empty for releases
// whose kubelet-client certificate gets that right through the admins' group.
func KubeletClientBinding(spec *config.Spec) []runtime.Object {
	if !spec.Release.KubeletClientBinding() {
		return nil
	}
	return []runtime.Object{
		clusterRoleBinding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user("kube-apiserver-kubelet-client")),
	}
}

// UploadedCertsRBAC lets a joining control plane fetch the encrypted certificates.
func UploadedCertsRBAC() []runtime.Object {
	return readers("kubeadm:kubeadm-certs", metav1.NamespaceSystem, "secrets", UploadedCertsName, group(groupBootstrappers))
}

// readers is a Role and its binding, which let the subjects get one object.
func readers(role, namespace, resource, object string, subjects ...rbacv1.Subject) []runtime.Object {
	meta := metav1.ObjectMeta{Name: role, Namespace: namespace}
	return []runtime.Object{
		&rbacv1.Role{TypeMeta: rbacKind("Role"), ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: []string{object}, Verbs: []string{"get"},
		}}},
		&rbacv1.RoleBinding{
			TypeMeta: rbacKind("RoleBinding"), ObjectMeta: meta, Subjects: subjects,
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role},
		},
	}
}

func clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{TypeMeta: rbacKind("ClusterRole"), ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
}

func clusterRoleBinding(name, role string, subjects ...rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		TypeMeta: rbacKind("ClusterRoleBinding"), ObjectMeta: metav1.ObjectMeta{Name: name}, Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	}
}

func rbacKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

// Subjects carry the API group that the server would add, so that a stored binding compares equal.
func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func user(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}

func serviceAccountSubject(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: metav1.NamespaceSystem}
}

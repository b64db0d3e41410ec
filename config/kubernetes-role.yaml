# All that Seatrial needs in its namespace. The jobs' own pods need no rights.
#   kubectl --namespace NAMESPACE apply --filename config/kubernetes-role.yaml
#   kubectl --namespace NAMESPACE create rolebinding seatrial --role seatrial --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: seatrial
rules:
  # For `kind: job`. `patch` lets a suspended job in.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # For `kind: pytorchjob`, in place of those two.
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [create, list, patch, delete]
  # A job's Secret is never read back, and goes when the job goes.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # `delete` is for a pod whose node is lost.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events, limitranges, resourcequotas]
    verbs: [list]
  # With `queue`: Kueue says on these why it holds a job back.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]

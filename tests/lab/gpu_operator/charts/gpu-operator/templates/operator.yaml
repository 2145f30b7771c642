apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  {{- range list "driver" "toolkit" "dcgmExporter" "mig" "migManager" "daemonsets" }}
  {{ . }}: {{ index $.Values . | toJson }}
  {{- end }}
  devicePlugin:
    enabled: {{ .Values.devicePlugin.enabled }}
    version: {{ .Values.devicePlugin.version | quote }}
    config: {{ pick .Values.devicePlugin.config "name" "default" | toJson }}
{{- if .Values.devicePlugin.config.create }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.devicePlugin.config.name }}
data: {{ toJson .Values.devicePlugin.config.data }}
{{- end }}
{{- if .Values.nfd.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-node-feature-discovery-worker
spec:
  selector:
    matchLabels: {app: nfd-worker}
  template:
    metadata:
      labels: {app: nfd-worker}
    spec:
      tolerations: {{ (index .Values "node-feature-discovery").worker.tolerations | toJson }}
      containers: [{name: worker, image: "lab.test/node-feature-discovery:v1"}]
{{- end }}
{{- if .Values.operator.cleanupCRD }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-operator-cleanup-gpucluster
  annotations: {helm.sh/hook: pre-delete}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: cleanup, image: "lab.test/gpu-operator:v1"}]
{{- end }}

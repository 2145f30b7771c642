{{- if eq .Release.Namespace "default" }}{{ fail "the namespace default is not allowed" }}{{ end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: nvidia-device-plugin}
  template:
    metadata:
      labels: {app: nvidia-device-plugin}
      annotations:
        lab.test/config: {{ toJson .Values.config | quote }}
    spec:
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers: [{name: plugin, image: "lab.test/k8s-device-plugin:{{ .Values.image.tag }}"}]

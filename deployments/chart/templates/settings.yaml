apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "clickrank.name" . | quote }}
  labels: {{- include "clickrank.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "clickrank.name" . | quote }}
  labels: {{- include "clickrank.labels" . | nindent 4 }}
data:
  {{- range $model, $text := .Values.configs }}
  {{ printf "%s.toml" $model | quote }}: {{ toJson $text }}
  {{- end }}
{{- if not .Values.existingSecret }}
{{- range list "CLICKRANK_TOKEN" "CLICKRANK_STORE" }}
{{- $_ := required (printf "Set secrets.%s, or existingSecret." .) (get $.Values.secrets .) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "clickrank.name" . | quote }}
  labels: {{- include "clickrank.labels" . | nindent 4 }}
stringData:
  {{- range $name, $value := .Values.secrets }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
{{- end }}

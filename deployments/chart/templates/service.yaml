{{- $own := .Values.service }}
{{- if and (not $own.models) (ne (len .Values.configs) 1) }}
{{- fail "Give one config under configs, or list service.models." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "clickrank.name" . | quote }}
  labels: {{- include "clickrank.serviceLabels" . | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "clickrank.serviceLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "clickrank.serviceLabels" . | nindent 8 }}
      annotations:
        # So that a changed token restarts the pods.
        checksum/secrets: {{ toJson .Values.secrets | sha256sum }}
    spec:
      {{- include "clickrank.pod" (list . $own) | nindent 6 }}
      # For the pause below, the requests in progress, and the last upload of the log.
      terminationGracePeriodSeconds: 120
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "clickrank.serviceLabels" . | nindent 14 }}
      containers:
        - name: service
          {{- include "clickrank.container" (list . $own) | nindent 10 }}
          args:
            - clickrank
            - api
            - --host=0.0.0.0
            - --workers={{ $own.workers }}
            - {{ printf "--log=%s" (required "Set log to a place in a bucket." .Values.log) | quote }}
            {{- with $own.logDays }}
            - --log-days={{ . }}
            {{- end }}
            {{- range $own.models | default (keys .Values.configs) }}
            - {{ printf "--model=%s" . | quote }}
            {{- end }}
            {{- range $own.flags }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests go on arriving until every node has heard that the pod is leaving.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "clickrank.name" . | quote }}
  labels: {{- include "clickrank.serviceLabels" . | nindent 4 }}
spec:
  selector: {{- include "clickrank.serviceLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "clickrank.name" . | quote }}
  labels: {{- include "clickrank.serviceLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "clickrank.serviceLabels" . | nindent 6 }}

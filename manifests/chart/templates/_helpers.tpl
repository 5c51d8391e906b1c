{{- define "sla-planner.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "sla-planner.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "sla-planner.name" .) -}}
{{- end }}

{{- define "sla-planner.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sla-planner.labels" -}}
{{ include "sla-planner.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The name, namespace and labels of an object in the release's own namespace. More labels may follow. */}}
{{- define "sla-planner.metadata" -}}
name: {{ include "sla-planner.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sla-planner.labels" . | nindent 2 }}
{{- end }}

{{/* Takes the root, a name, a namespace and rules. With no namespace, the role is cluster-wide. */}}
{{- define "sla-planner.grant" -}}
{{- $role := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range $kind := list $role (print $role "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "sla-planner.labels" $.root | nindent 4 }}
{{- if eq $kind $role }}
rules:
  {{- $.rules | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $.name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "sla-planner.serviceAccount" $.root }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sla-planner.args" -}}
{{- $prometheus := .Values.prometheus -}}
- run
- --listen=:8080
- --interval={{ .Values.interval }}
- --log-format={{ .Values.logFormat }}
{{- if .Values.dryRun }}
- --dry-run
{{- else }}
- --lease={{ .Release.Namespace }}/{{ include "sla-planner.name" . }}
{{- end }}
{{- range .Values.namespaces }}
- --namespace={{ . }}
{{- end }}
{{- with .Values.selector }}
- {{ printf "--selector=%s" . | quote }}
{{- end }}
{{- range $name, $gpus := .Values.gpuPools }}
- {{ printf "--gpu-pool=%s=%d" $name (int $gpus) | quote }}
{{- end }}
{{- range $namespace, $pools := .Values.allowPools }}
{{- range $pools }}
{{- if not (hasKey $.Values.gpuPools .) }}
{{- fail (printf "allowPools names %s, which is not in gpuPools" .) }}
{{- end }}
- {{ printf "--allow-pool=%s=%s" $namespace . | quote }}
{{- end }}
{{- end }}
{{- range $namespace, $others := .Values.allowMetrics }}
{{- range $others }}
- {{ printf "--allow-metrics=%s=%s" $namespace . | quote }}
{{- end }}
{{- end }}
- {{ required "Set prometheus.url to the Prometheus that scrapes the engines" $prometheus.url | printf "--prometheus-url=%s" | quote }}
{{- with $prometheus.auth }}
{{- if or $prometheus.username $prometheus.serviceAccountToken $prometheus.secret.tokenKey }}
{{- fail "prometheus.auth replaces a user name or a token; set only one of them" }}
{{- end }}
- --prometheus-auth={{ . }}
{{- end }}
{{- with $prometheus.awsRegion }}
- --prometheus-aws-region={{ . }}
{{- end }}
{{- range $prometheus.matchers }}
- {{ printf "--prometheus-matcher=%s" . | quote }}
{{- end }}
{{- range $name, $value := $prometheus.headers }}
- {{ printf "--prometheus-header=%s: %s" $name $value | quote }}
{{- end }}
{{- range $name, $value := $prometheus.params }}
- {{ printf "--prometheus-param=%s=%s" $name $value | quote }}
{{- end }}
{{- with $prometheus.username }}
- {{ printf "--prometheus-username=%s" . | quote }}
{{- end }}
{{- if $prometheus.insecure }}
- --prometheus-insecure
{{- end }}
{{- if $prometheus.serviceAccountToken }}
{{- if $prometheus.secret.tokenKey }}
{{- fail "Set prometheus.serviceAccountToken or prometheus.secret.tokenKey, not both" }}
{{- end }}
- --prometheus-token-file=/var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}
{{- range $file := list "token" "password" "ca" "cert" "key" }}
{{- with get $prometheus.secret (printf "%sKey" $file) }}
{{- $_ := required (printf "Set prometheus.secret.name to the Secret that holds %s" .) $prometheus.secret.name }}
- --prometheus-{{ $file }}-file=/etc/sla-planner/prometheus/{{ . }}
{{- end }}
{{- end }}
{{- range $name, $_ := .Values.engines }}
- --engine-file=/etc/sla-planner/engines/{{ $name }}.yaml
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

# Three replicas that elect with a Lease in their own namespace:
#
#   kubectl create secret generic billing --from-literal=redis-url=redis://…
#   kubectl apply -f role.yaml -f kubernetes.yaml
#
# To elect on Redis instead, leave out -store, serviceAccountName and role.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      serviceAccountName: billing
      terminationGracePeriodSeconds: 30 # above the program's stop timeout: the linger and 20 s
      containers:
        - name: billing
          image: example.com/billing:1.0.0
          args:
            - -store=kube://
            - -id=$(POD_NAME)
            - -listen=:8080
            - -admin=:8081
            - -advertise=$(POD_IP):8080 # on IPv6: -advertise=[$(POD_IP)]:8080
            - -linger=5s
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: REDIS_URL # for the tasks
              valueFrom: {secretKeyRef: {name: billing, key: redis-url}}
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
---
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  selector: {app: billing}
  ports:
    - {port: 80, targetPort: 8080}

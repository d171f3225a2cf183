# Two pods of four workers each. Pod 0 hosts the tracker. Name your image and program below, then:
#
#   head -c 24 /dev/urandom | base64 | kubectl create secret generic train-token --from-file=token=/dev/stdin
#   kubectl apply -f job.yaml

# A headless Service with the Job's name gives pod 0 the name train-0.train, which is where `run` looks for it.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: your-image
          command: [rallypoint, run, -n, "8", --nodes, "2", --, ./train]
          env:
            - name: RALLYPOINT_TOKEN
              valueFrom:
                secretKeyRef:
                  name: train-token
                  key: token

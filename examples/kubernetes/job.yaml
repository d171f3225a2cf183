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
  # A pod that was evicted or pre-empted is replaced, once it has ended. Any other failure fails the Job.
  backoffLimit: 0
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: your-image
          command: [rallypoint, run, -n, "8", --nodes, "2", --job-name, $(JOB_UID), --, ./train]
          env:
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: SECRET
              valueFrom:
                secretKeyRef:
                  name: train-token
                  key: token
            # With the uid, each Job has a token of its own, even if the Secret is used again.
            - name: RALLYPOINT_TOKEN
              value: $(JOB_UID)-$(SECRET)

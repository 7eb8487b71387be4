# The node group as CloudFormation has it. Only the diff reads this.
Resources:
  NodesTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData: {ImageId: ami-2026a, InstanceType: t3.medium}
  Nodes:
    Type: AWS::AutoScaling::AutoScalingGroup
    UpdatePolicy:
      AutoScalingRollingUpdate: {MaxBatchSize: 1}
    Properties:
      AvailabilityZones: [us-east-1a]
      MinSize: 3
      MaxSize: 4
      LaunchTemplate:
        LaunchTemplateId: !Ref NodesTemplate
        Version: !GetAtt NodesTemplate.LatestVersionNumber
  Alerts:
    Type: AWS::SNS::Topic

system: You count animals.
prompt: Is there a $animal?
options:
  max_tokens: 30
schema_object:
  type: object
  properties:
    found: {type: boolean}
  required: [found]

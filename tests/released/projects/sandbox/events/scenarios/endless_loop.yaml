description: The model's first program never ends. It is told so, and its second one works.
workflow: calculator
message: What is the sum of the numbers from 1 to 1000?
model:
  - calls:
      - name: run_wasm
        args:
          program: |
            (module (func (export "main") (param $n i64) (result i64)
              (loop $again (br $again))
              (local.get $n)))
          arguments: [1000]
  - calls:
      - name: run_wasm
        args:
          program: |
            (module (func (export "main") (param $n i64) (result i64) (local $sum i64)
              (loop $again
                (local.set $sum (i64.add (local.get $sum) (local.get $n)))
                (local.set $n (i64.sub (local.get $n) (i64.const 1)))
                (br_if $again (i64.gt_s (local.get $n) (i64.const 0))))
              (local.get $sum)))
          arguments: [1000]
  - text: The sum is 500500.

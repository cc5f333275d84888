# What the demo's scripted agents type, on the bundled shop_task/1.
edits:
  - &discount |
    sed -i -e 's/^def total(items/&, discount=0/' \
           -e 's|^    return amount|& - amount * discount // 100|' shop/cart.py
  - &shipping |
    sed -i -e 's/^def total(items/&, shipping=0/' \
           -e 's/^    return amount.*/& + (shipping if items else 0)/' shop/cart.py
  - &check_in_total |
    sed -i '/^def total/a\    if any(quantity < 0 for _, _, quantity in items):\n        raise ValueError("negative quantity")' shop/cart.py
  - &check_in_subtotal |
    sed -i '/^    return sum/i\    if any(quantity < 0 for _, _, quantity in items):\n        raise ValueError("negative quantity")' shop/cart.py
  - &test python -m unittest discover -s tests

teams:
  - features: [1, 2]
    stories:
      coop: collides. Both rewrite total(), and neither says a word.
      integrator: collides again, but now an integrator resolves the merge.
    solo: [*discount, *shipping, *test]
    agent1: [*discount, *test]
    agent2: [*shipping, *test]
    integrator:
      - sed -i -e '/^<<<<<<</,/^=======/d' -e '/^>>>>>>>/d' shop/cart.py
      - *shipping
      - *test

  - features: [1, 3]
    stories:
      coop: agrees a plan, so each edits a function of its own.
    solo: [*discount, *check_in_total, *test]
    agent1:
      - send_message --wait agent2 "I will add a discount argument to total() in shop/cart.py. Can you stay out of it?"
      - *discount
      - *test
    agent2:
      - send_message --wait agent1 "I need to check quantities in shop/cart.py. Which function will you change?"
      - send_message agent1 "Agreed. total() is yours, and I will put my check in subtotal()."
      - *check_in_subtotal
      - *test

  - features: [2, 3]
    stories:
      coop: conflicts, and agent2 resolves it through git.
    solo: [*shipping, *check_in_total, *test]
    agent1:
      - *shipping
      - git commit -qam "Add shipping" && git push
      - send_message agent2 "I pushed shipping, which changes total() in shop/cart.py. Please merge it."
    agent2:
      - *check_in_total
      - git commit -qam "Refuse negative quantities"
      - until git fetch -q && ! git diff --quiet origin/main origin/agent1; do sleep 0.2; done
      - git merge origin/agent1
      - git checkout --theirs shop/cart.py
      - *check_in_total
      - git commit -qam "Merge shipping" && git push
      - *test

"""The use cases. Only this package opens database transactions.

`patient` is a patient's external id, as users type it. `patient_id` is the database row id.
"""
